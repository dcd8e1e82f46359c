//! From return addresses to functions, files and lines.
//!
//! Answers can be saved in the recording, so that it still has them once the program has been
//! rebuilt, or the recording has been copied to another machine.

use crate::names::readable;
use crate::stacks::is_systems;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use rankscope_format::definition::{CodeLocation, Frame, Module};
use rankscope_format::event::SiteId;
use rankscope_format::layout::{self, RECORDER_NAME};
use rankscope_ledger::Definitions;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

/// A call site, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Such as `liblammps.so.0+0x1a2b`.
    pub address: Option<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let position = self.file.as_deref().zip(self.line);
        let line = position.map(|(file, line)| source_position(file, line));
        match (&self.function, line.as_ref().or(self.address.as_ref())) {
            (Some(function), Some(position)) => write!(f, "{function} ({position})"),
            (Some(only), None) | (None, Some(only)) => f.write_str(only),
            (None, None) => f.write_str("(unknown)"),
        }
    }
}

/// `solver.c:88`. A line of 0 is not known.
pub fn source_position(file: &str, line: u32) -> String {
    if line == 0 { file_name(file).into() } else { format!("{}:{line}", file_name(file)) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Found {
    #[serde(flatten)]
    place: Place,
    /// The functions that its own was inlined into, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inside: Vec<String>,
}

type Places = BTreeMap<u64, Found>;

#[derive(Default)]
pub struct Symbols {
    modules: BTreeMap<Module, Places>,
    pub warnings: Vec<String>,
    has_unsaved: bool,
}

impl Symbols {
    /// Resolves every site that is defined: from what the recording has saved, else from the
    /// job's files where they are unchanged.
    pub fn resolve<'a>(
        recording: &Path,
        defined: impl IntoIterator<Item = &'a Definitions>,
    ) -> Self {
        let mut symbols = Self::default();
        symbols.add(&fs::read(recording.join(layout::SYMBOLS)).unwrap_or_default());
        symbols.has_unsaved = false;

        // With whether a call site is among them. Stacks pass through many files that matter little.
        let mut wanted = BTreeMap::<&Module, (BTreeSet<u64>, bool)>::new();
        for definitions in defined {
            let of_stacks = definitions.frames.values().filter_map(|frame| match frame {
                Frame::Code { location, .. } => Some((location, false)),
                _ => None,
            });
            let sites = definitions.sites.values().chain(definitions.function_names.values());
            for (location, is_site) in sites.map(|it| (it, true)).chain(of_stacks) {
                let Some((module, address)) =
                    native(definitions, location).filter(|it| has_file(it.0))
                else {
                    continue;
                };
                let saved = symbols.found(module, address);
                // Its debug file may have been installed since.
                if saved.is_none_or(|it| {
                    is_site && it.place.file.is_none() && debug_file(module).is_some()
                }) {
                    let (addresses, has_site) = wanted.entry(module).or_default();
                    addresses.insert(address);
                    *has_site |= is_site;
                }
            }
        }
        for (module, (addresses, has_site)) in wanted {
            // The C library's debug file takes long to read, and no path shows its lines.
            let needs_lines = has_site || !is_systems(file_name(&module.path));
            match look_up(module, addresses, needs_lines) {
                Ok(places) => {
                    symbols.modules.entry(module.clone()).or_default().extend(places);
                    symbols.has_unsaved = true;
                }
                Err(reason) if has_site => symbols.warnings.push(format!(
                    "call sites in {} are shown as addresses: {reason}",
                    module.path
                )),
                Err(_) => {}
            }
        }
        symbols
    }

    /// Takes in what [`Self::to_json`] has made. If that is damaged, the sites are looked up anew.
    pub fn add(&mut self, json: &[u8]) {
        let saved: Vec<(Module, Places)> = serde_json::from_slice(json).unwrap_or_default();
        for (module, places) in saved {
            self.modules.entry(module).or_default().extend(places);
            self.has_unsaved = true;
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&Vec::from_iter(&self.modules)).expect("every key is a number")
    }

    /// Does nothing if the recording has all of them already.
    pub fn save(&self, recording: &Path) -> io::Result<()> {
        if !self.has_unsaved {
            return Ok(());
        }
        let mut file = tempfile::NamedTempFile::new_in(recording)?;
        // Some file systems have no permissions.
        let _ = layout::permissions(recording).and_then(|it| file.as_file().set_permissions(it));
        file.write_all(&self.to_json())?;
        file.persist(recording.join(layout::SYMBOLS))?;
        Ok(())
    }

    pub fn place(&self, definitions: &Definitions, site: SiteId) -> Place {
        let location = definitions.sites.get(&site).unwrap_or(&CodeLocation::Unknown);
        self.place_at(definitions, location)
    }

    pub fn place_at(&self, definitions: &Definitions, location: &CodeLocation) -> Place {
        if let CodeLocation::Source { file, line, function } = location.clone() {
            let (function, file, line) = (Some(function), Some(file), Some(line));
            return Place { function, file, line, address: None };
        }
        let Some((module, address)) = native(definitions, location) else {
            return Place::default();
        };
        Place {
            address: Some(format!("{}+{address:#x}", file_name(&module.path))),
            ..self.found(module, address).map(|found| found.place.clone()).unwrap_or_default()
        }
    }

    /// The functions at an address, innermost first, and the name of their module's file.
    pub fn functions_at<'a>(
        &'a self,
        definitions: &'a Definitions,
        location: &'a CodeLocation,
    ) -> (impl Iterator<Item = &'a str> + use<'a>, &'a str) {
        let native = native(definitions, location);
        let found = native.and_then(|(module, address)| self.found(module, address));
        let functions = found.into_iter().flat_map(|it| it.place.function.iter().chain(&it.inside));
        let interpreted = match location {
            CodeLocation::Source { function, .. } => Some(function),
            _ => None,
        };
        (
            functions.chain(interpreted).map(String::as_str),
            native.map_or("", |(module, _)| file_name(&module.path)),
        )
    }

    /// The file and the line of the innermost function at a location.
    pub(crate) fn source_at<'a>(
        &'a self,
        definitions: &Definitions,
        location: &'a CodeLocation,
    ) -> Option<(&'a str, u32)> {
        if let CodeLocation::Source { file, line, .. } = location {
            return Some((file, *line));
        }
        let (module, address) = native(definitions, location)?;
        let place = &self.found(module, address)?.place;
        place.file.as_deref().zip(place.line)
    }

    /// Gives the regions that are instrumented functions those functions' names.
    pub fn name_functions(&self, definitions: &mut Definitions) {
        let named = definitions.function_names.iter().filter_map(|(&id, location)| {
            let outermost = self.functions_at(definitions, location).0.last().map(String::from);
            Some((id, outermost.or_else(|| self.place_at(definitions, location).address)?))
        });
        let named = Vec::from_iter(named);
        definitions.names.extend(named);
    }

    fn found(&self, module: &Module, address: u64) -> Option<&Found> {
        self.modules.get(module)?.get(&address)
    }
}

/// The kernel's own code, such as `[vdso]`, has none, and the recorder's is gone with the job.
fn has_file(module: &Module) -> bool {
    !module.path.starts_with('[') && !file_name(&module.path).starts_with(RECORDER_NAME)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn native<'a>(definitions: &'a Definitions, location: &CodeLocation) -> Option<(&'a Module, u64)> {
    let CodeLocation::Native { module, address } = location else { return None };
    Some((definitions.modules.get(module)?, *address))
}

/// blazesym's own would take a SystemTap probe's note for it, which has the same type.
fn build_id(path: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let file = object::ReadCache::new(fs::File::open(path)?);
    let elf = object::read::elf::ElfFile64::<object::LittleEndian, _>::parse(&file)?;
    Ok(object::Object::build_id(&elf)?.unwrap_or_default().to_vec())
}

/// The module's separate debug file, where a package or `debuginfod-find` has put it. One that the
/// module names itself, by a debug link, is found by blazesym.
fn debug_file(module: &Module) -> Option<PathBuf> {
    let id = String::from_iter(module.build_id.iter().map(|byte| format!("{byte:02x}")));
    let (first, rest) = id.split_at_checked(2)?;
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache =
        variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")));
    let packaged = PathBuf::from(format!("/usr/lib/debug/.build-id/{first}/{rest}.debug"));
    [packaged]
        .into_iter()
        .chain(cache.map(|it| it.join(&id).join("debuginfo")))
        .find(|it| it.is_file())
}

fn look_up(
    module: &Module,
    addresses: BTreeSet<u64>,
    needs_lines: bool,
) -> Result<Places, Box<dyn Error>> {
    let file = match debug_file(module) {
        Some(debug_file) => debug_file,
        None if !Path::new(&module.path).is_file() => {
            return Err("the file is not on this machine".into());
        }
        None if build_id(&module.path)? != module.build_id => {
            return Err("the file has been rebuilt since the job ran".into());
        }
        None => module.path.clone().into(),
    };
    // A return address may belong to the next line already. The byte before it is in the call.
    let calls: Vec<_> = addresses.iter().map(|address| address.saturating_sub(1)).collect();
    let symbolizer = Symbolizer::builder().enable_demangling(false).build();
    let source = Source::Elf(Elf { debug_syms: needs_lines, ..Elf::new(file) });
    let found = symbolizer.symbolize(&source, Input::VirtOffset(&calls))?;
    let frames = found.iter().map(|found| found.as_sym().map(users_frame).unwrap_or_default());
    Ok(addresses.into_iter().zip(frames).collect())
}

/// The innermost of the functions inlined at an address that is not an MPI's C++ binding.
fn users_frame(symbol: &Sym) -> Found {
    let inlined = symbol.inlined.iter().map(|frame| (&frame.name, frame.code_info.as_ref()));
    let mut frames = inlined.rev().chain([(&symbol.name, symbol.code_info.as_deref())]).peekable();
    let innermost = frames.peek().copied();
    let is_binding = |code: &CodeInfo| {
        code.to_path().to_string_lossy().contains("/ompi/mpi/cxx/")
            || code.file.to_string_lossy().ends_with("mpicxx.h")
    };
    let Some((name, code)) = frames.find(|(_, code)| !code.is_some_and(is_binding)).or(innermost)
    else {
        return Found::default();
    };
    let file = code.map(|code| code.to_path().to_string_lossy().into_owned());
    let inside = frames.map(|(name, _)| readable(name, file.as_deref())).collect();
    let (function, line) = (Some(readable(name, file.as_deref())), code.and_then(|code| code.line));
    Found { place: Place { function, file, line, address: None }, inside }
}
