//! `rankscope completions` and `rankscope man`, both made from the options themselves.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope completions bash > ~/.local/share/bash-completion/completions/rankscope
  rankscope completions zsh > ~/.zfunc/_rankscope")]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(Completions { shell }: Completions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "rankscope", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn man() -> Result<ExitCode> {
    let (mut whole, out) = (public(), &mut io::stdout().lock());
    whole.build();
    let page = Man::new(whole.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    for command in whole.get_subcommands() {
        writeln!(out, ".SH {}", command.get_name().to_uppercase())?;
        verbatim(&command.clone().render_long_help().to_string(), out)?;
    }
    writeln!(out, ".SH NOTES")?;
    verbatim(&whole.get_after_help().map(ToString::to_string).unwrap_or_default(), out)?;
    Ok(ExitCode::SUCCESS)
}

fn verbatim(text: &str, out: &mut impl Write) -> io::Result<()> {
    let mut roff = clap_mangen::roff::Roff::new();
    roff.control("nf", []);
    text.lines().for_each(|line| _ = roff.text([clap_mangen::roff::roman(line)]));
    write!(out, "{}", roff.control("fi", []).to_roff())
}

/// Without the commands by which rankscope calls itself.
fn public() -> Command {
    let all = crate::Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    Command::new("rankscope")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommands(shown)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::{env, fs};

    use clap::Arg;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/options.md");
    const OPENING: &str = "# Commands and options

This page is generated from `--help`. An option that several commands share is explained where it first appears.
";

    fn name(option: &Arg) -> String {
        let short = option.get_short().map(|short| format!("-{short}, "));
        format!("`{}{option}`", short.unwrap_or_default())
    }

    fn options_page() -> String {
        let (mut all, mut page, mut explained) =
            (super::public(), String::from(OPENING), BTreeSet::new());
        all.build();
        for command in all.get_subcommands() {
            page += &format!("\n## {}\n\n{}.\n", command.get_name(), command.get_about().unwrap());
            let (mut list, mut shared) = (String::new(), Vec::new());
            for option in
                command.get_arguments().filter(|it| it.get_id() != "help" && !it.is_hide_set())
            {
                let Some(help) = option.get_help() else { continue };
                let default = option
                    .get_default_values()
                    .first()
                    .filter(|_| option.get_action().takes_values());
                let default =
                    default.map(|it| format!(" [default: {}]", it.display())).unwrap_or_default();
                let line = format!("- {}: {help}{default}\n", name(option));
                if explained.insert(line.clone()) {
                    list += &line
                } else {
                    shared.push(name(option))
                }
            }
            page.extend((!list.is_empty()).then(|| format!("\n{list}")));
            page.extend(
                (!shared.is_empty()).then(|| format!("\nIt also takes {}.\n", shared.join(", "))),
            );
        }
        page
    }

    #[test]
    fn the_page_of_options_is_current() {
        if env::var_os("RANKSCOPE_TEST_REWRITE").is_some() {
            fs::write(PAGE, options_page()).unwrap();
        }
        let page = fs::read_to_string(PAGE).unwrap();
        assert!(page == options_page(), "run this test with RANKSCOPE_TEST_REWRITE=1");
    }
}
