//! The names of GPU kernels: in full, and in short.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use rankscope_format::kernels::{is_communication_kernel, kernel_path, outside};
use rustc_hash::FxHashSet;
use std::fmt;

/// Substitutions let a short symbol stand for a name of any length.
const LONGEST_NAME: usize = 64 << 10;
/// CUTLASS nests its templates deeper than the demangler goes by default.
const DEEPEST_NESTING: u32 = 256;
const ANONYMOUS: &str = "(anonymous namespace)::";
const ANONYMOUS_TO_NSIGHT: &str = "<unnamed>::";

/// With return type, template arguments and parameters, spelled as nearly as can be like
/// `torch.profiler`'s. A symbol that cannot be demangled is its own name.
pub fn kernel_name(labelled: &str) -> String {
    let (symbol, label) = labelled.split_at(labelled.find(" [").unwrap_or(labelled.len()));
    let tidy = |name: String| without_inner_voids(&with_literal_suffixes(&name)) + label;
    demangled(symbol).map_or_else(|| labelled.into(), tidy)
}

/// A [`kernel_name`] in at most `most` characters, without return type or parameters. Template
/// arguments stay as far as they fit: they alone tell PyTorch's kernels apart. Only a communication
/// kernel keeps its namespaces.
pub fn short_kernel_name(name: &str, most: usize) -> String {
    let bare = name.replace(ANONYMOUS, "").replace(ANONYMOUS_TO_NSIGHT, "");
    let bare = outside(&bare, &['(', '{'], &[')', '}']);
    let bare = bare.replace("::operator const", "").replace("::operator", "");
    let short = without_namespaces(bare.strip_prefix("void ").unwrap_or(&bare));
    let short = short.replace(" >", ">");
    let short = if short.trim().is_empty() { name } else { short.trim() };
    let short = match is_communication_kernel(name) {
        true => with_namespaces(name, short, most),
        false => short.into(),
    };
    let fits = |name: &str| name.chars().nth(most).is_none();
    let short = if fits(&short) { short } else { with_telling_arguments(&short) };
    if fits(&short) {
        return short;
    }
    short.chars().take(most.saturating_sub(3)).chain("...".chars()).collect()
}

/// `dispatch` alone does not tell DeepEP's kernel from any other.
fn with_namespaces(name: &str, short: &str, most: usize) -> String {
    let path = kernel_path(name);
    let Some((own, namespaces)) = path.split_last() else { return short.into() };
    match namespaces {
        // What cannot be demangled has its namespaces in it.
        _ if !short.starts_with(own) => short.into(),
        [] => short.into(),
        [library, _, ..] if path.join("::").len() > most => format!("{library}::..::{short}"),
        _ => format!("{}::{short}", namespaces.join("::")),
    }
}

fn demangled(symbol: &str) -> Option<String> {
    // A C function's name, such as `f`, can also be read as a C++ type's.
    if !symbol.starts_with("_Z") || symbol.len() > LONGEST_NAME {
        return None;
    }
    // AMD's tools name a kernel by its descriptor.
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    let parsing = ParseOptions::default().recursion_limit(DEEPEST_NESTING);
    let printing = DemangleOptions::new().recursion_limit(DEEPEST_NESTING);
    let mut name = Bounded(String::new());
    let parsed = Symbol::new_with_options(symbol, &parsing).ok()?;
    parsed.structured_demangle(&mut name, &printing).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The demangler writes `(unsigned long)3` where GNU's writes `3ul`.
fn with_literal_suffixes(name: &str) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];
    let rewritten = |piece: &str| {
        let (rest, suffix) =
            SUFFIXES.iter().find_map(|(cast, suffix)| Some((piece.strip_prefix(cast)?, suffix)))?;
        let after = rest.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
        let number = &rest[..rest.len() - after.len()];
        (!number.is_empty()).then(|| format!("{number}{suffix}{after}"))
    };
    let starts = name.match_indices('(').map(|(at, _)| at);
    let ends = starts.clone().chain([name.len()]);
    let pieces = [0].into_iter().chain(starts).zip(ends).map(|(start, end)| &name[start..end]);
    pieces.map(|piece| rewritten(piece).unwrap_or_else(|| piece.into())).collect()
}

/// Where a lambda is named after its function, GNU's demangler leaves out that one's return type.
fn without_inner_voids(name: &str) -> String {
    let mut pieces = name.split("void ");
    let mut kept = String::from(pieces.next().unwrap_or(""));
    for piece in pieces {
        let is_type = ["const", "volatile", "(*", "(&"].iter().any(|next| piece.starts_with(next));
        let is_inner = kept.ends_with(['<', '(']) || kept.ends_with(", ");
        let is_function = piece.starts_with(is_word) || piece.starts_with(ANONYMOUS);
        kept.push_str(if is_inner && is_function && !is_type { "" } else { "void " });
        kept.push_str(piece);
    }
    kept
}

/// `each<128, Binary<float, Mul<float>>>` becomes `each<.. Binary, Mul>`.
fn with_telling_arguments(name: &str) -> String {
    const DULL: &str = "array bool char const double false float int long short true unsigned void";
    let Some((own, arguments)) = name.split_once('<') else { return name.into() };
    let mut seen = FxHashSet::from_iter(DULL.split(' '));
    let words = arguments.split(|c| !is_word(c));
    let telling =
        words.filter(|word| word.starts_with(|c: char| !c.is_numeric()) && seen.insert(word));
    match Vec::from_iter(telling).join(", ") {
        none if none.is_empty() => name.into(),
        telling => format!("{own}<.. {telling}>"),
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn without_namespaces(name: &str) -> String {
    let mut short = String::new();
    for piece in name.split("::") {
        if piece.starts_with(is_word) {
            short.truncate(short.trim_end_matches(is_word).len());
            short.push_str(if short.ends_with('>') { "::" } else { "" });
        }
        short.push_str(piece);
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_is_that_of_gnus_demangler() {
        assert_eq!(
            kernel_name("_ZN2at6native6kernelILi4ELj8ELln2ESt5arrayIPcLm3EEEEviT2_"),
            "void at::native::kernel<4, 8u, -2l, std::array<char*, 3ul> >(int, std::array<char*, 3ul>)"
        );
        assert_eq!(kernel_name("_Z5scalePfm.kd"), "scale(float*, unsigned long)");
        assert_eq!(
            kernel_name("_Z4eachIZ4fillIfEvPKvEUliE_EvT_"),
            "void each<fill<float>(void const*)::{lambda(int)#1}>(fill<float>(void const*)::{lambda(int)#1})"
        );
        assert_eq!(kernel_name("f"), "f");
    }

    #[test]
    fn a_short_name_keeps_what_tells_kernels_apart() {
        for (name, short) in [
            (
                "void at::(anonymous namespace)::fill<std::array<int, 2ul> >(int)",
                "fill<array<int, 2ul>>",
            ),
            (
                "void each<4, at::copy(It&)::{lambda()#3}::operator()() const::{lambda(float)#1}>(int)",
                "each<4, copy>",
            ),
            ("void cutlass::Kernel<gemm::Tile<64>::Params>(int)", "Kernel<Tile<64>::Params>"),
            ("triton_poi_fused_add_mul_native_layer_norm_0", "triton_poi_fused_add_mul_na..."),
            ("void each<128, 2, Binary<float, float, Mul<float> > >(int)", "each<.. Binary, Mul>"),
            ("(unnamed)", "(unnamed)"),
        ] {
            assert_eq!(short_kernel_name(name, 30), short);
        }
    }

    #[test]
    fn a_communication_kernel_keeps_its_library() {
        for (name, short) in [
            ("void deep_ep::intranode::dispatch<8>(int4*)", "deep_ep::intranode::dispatch<8>"),
            ("void <unnamed>::multimem_reduce_kernel<16>(int)", "multimem_reduce_kernel<16>"),
            ("lib::kernels::communication::all_reduce_push(int)", "lib::..::all_reduce_push"),
            ("_ZN7deep_ep9intranode8dispatchILi", "_ZN7deep_ep9intranode8dispatchILi"),
            ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)", "ncclDevKernel_SendRecv"),
        ] {
            assert_eq!(short_kernel_name(name, 40), short);
        }
    }

    #[test]
    fn monstrous_symbols_are_their_own_names() {
        let deep = format!("_Z1fI{}i{}Ev", "1aI".repeat(5000), "E".repeat(5000));
        // Each parameter is a pair of the one before it.
        let pairs = ('1'..='9').chain('A'..='Y').map(|last| format!("S_IS{last}_S{last}_E"));
        let doubling = format!("_Z1f1pIiiES_IS0_S0_E{}", String::from_iter(pairs));
        for symbol in [deep, doubling, "_Z".repeat(1 << 16), "_Z3é\0\u{fffd}>)::<(".into()] {
            assert!(kernel_name(&symbol) == symbol);
            assert!(short_kernel_name(&symbol, 40).chars().count() <= 40);
            assert!(!is_communication_kernel(&symbol));
        }
    }
}
