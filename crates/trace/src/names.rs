//! Function names as people write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// Without parameters or template arguments: they run to hundreds of characters, and the line
/// tells overloads apart. `file` is the function's source, if that is known.
pub fn readable(name: &str, file: Option<&str>) -> String {
    if let Some(fortran) = fortran(name, file.is_some_and(is_fortran_source)) {
        return fortran;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A C function's name, such as `f`, can also be read as a C++ type's.
    let plain = name.split('.').next().filter(|plain| plain.starts_with("_Z"));
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp = plain.and_then(|plain| Symbol::new(plain).ok()?.demangle_with_options(&options).ok());
    cpp.map_or_else(|| name.into(), |cpp| without_template_arguments(&cpp))
}

fn is_fortran_source(file: &str) -> bool {
    let extension = file.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    ["f", "for", "ftn", "f77", "f90", "f95", "f03", "f08", "fpp", "cuf"].contains(&&*extension)
}

/// `module::procedure`, as a debugger has it. A C function may end in an underscore too, so that is
/// dropped only where the source is known.
fn fortran(name: &str, is_certain: bool) -> Option<String> {
    // GCC numbers internal procedures and its own copies after a dot.
    let (plain, suffix) = name.split_once('.').unwrap_or((name, ""));
    let of_gcc = || plain.strip_prefix("__")?.split_once("_MOD_");
    let of_intel = || plain.strip_suffix('_')?.split_once("_mp_");
    let of_flang = || plain.strip_prefix("_QM")?.split_once('P');
    let of_cray = || plain.strip_suffix('_')?.split_once('$').map(|(own, module)| (module, own));
    let own = match of_gcc().or_else(of_flang).or_else(of_intel).or_else(of_cray) {
        Some((module, own)) => format!("{module}::{own}"),
        None if ["MAIN__", "MAIN_", "_QQmain"].contains(&plain) => "MAIN".into(),
        None if is_certain => plain.strip_suffix('_').unwrap_or(plain).into(),
        None => plain.strip_prefix("_QP")?.into(),
    };
    Some(if suffix.starts_with("_omp_fn") { format!("{own}.{suffix}") } else { own })
}

fn without_template_arguments(name: &str) -> String {
    let (mut bare, mut depth) = (String::new(), 0usize);
    for c in name.chars() {
        let is_operator = depth == 0 && bare.trim_end_matches('<').ends_with("operator");
        match c {
            '<' if !is_operator => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => bare.push(c),
            _ => {}
        }
    }
    if depth == 0 { bare } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short() {
        for (name, short) in [
            ("f", "f"),
            ("__solver_MOD_halo", "solver::halo"),
            ("__solver_MOD_halo.constprop.0", "solver::halo"),
            ("solver_mp_halo_", "solver::halo"),
            ("_QMsolverPhalo", "solver::halo"),
            ("halo$solver_", "solver::halo"),
            ("dgemm_", "dgemm_"),
            ("_ZN4Grid3mapEPA2_iPPPi.cold", "Grid::map"),
            ("_ZN4GridIdE4haloISt6vectorIiSaIiEEEEvRT_", "Grid::halo"),
            ("_ZN4GridIdElsEi", "Grid::operator<<"),
            ("_ZN6solver4halo17h0123456789abcdefE", "solver::halo"),
        ] {
            assert_eq!(readable(name, None), short);
        }
        for (name, short) in [("dgemm_", "dgemm"), ("forces.1", "forces"), ("MAIN__", "MAIN")] {
            assert_eq!(readable(name, Some("src/a.F90")), short);
        }
    }
}
