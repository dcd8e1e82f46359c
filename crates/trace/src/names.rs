//! Function names as people write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// Without parameters or template arguments: they run to hundreds of characters, and the line
/// tells overloads apart.
pub fn readable(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A C function's name, such as `f`, can also be read as a C++ type's.
    let plain = name.split('.').next().filter(|plain| plain.starts_with("_Z"));
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp = plain.and_then(|plain| Symbol::new(plain).ok()?.demangle_with_options(&options).ok());
    cpp.map_or_else(|| name.into(), |cpp| without_template_arguments(&cpp))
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
            ("__solver_MOD_halo", "__solver_MOD_halo"),
            ("_ZN4Grid3mapEPA2_iPPPi.cold", "Grid::map"),
            ("_ZN4GridIdE4haloISt6vectorIiSaIiEEEEvRT_", "Grid::halo"),
            ("_ZN4GridIdElsEi", "Grid::operator<<"),
            ("_ZN6solver4halo17h0123456789abcdefE", "solver::halo"),
        ] {
            assert_eq!(readable(name), short);
        }
    }
}
