//! Holds the function table against real headers and libraries, in both directions.

use rankscope_format::functions::{self, Api, Function, Type};
use rankscope_testkit::tools;
use regex_lite::Regex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each declared function's return type and parameters. C++ overloads are passed over.
fn prototypes(source: &str) -> BTreeMap<String, (String, Vec<String>)> {
    let source = Regex::new(r"(?s)/\*.*?\*/|//[^\n]*").unwrap().replace_all(source, " ");
    let declaration =
        Regex::new(r"(\w+\*?)\s+((?:MPIX?_|nccl)\w+)\s*\(([^()&]*)\)\s*(?:;|__attribute__)")
            .unwrap();
    let found = declaration.captures_iter(&source).filter(|found| &found[1] != "return");
    BTreeMap::from_iter(found.map(|found| {
        let parameters =
            found[3].split(',').map(str::trim).filter(|text| !matches!(*text, "" | "void" | "..."));
        (found[2].into(), (found[1].into(), parameters.map(String::from).collect()))
    }))
}

fn type_of(parameter: &str) -> Type {
    match parameter.trim_start_matches("const ").split_whitespace().next().unwrap() {
        _ if parameter.contains(['*', '[']) => Type::Pointer,
        "MPI_Count" | "MPI_Aint" | "MPI_Offset" | "size_t" => Type::Long,
        "ncclUniqueId" => Type::UniqueId,
        "ncclTeam" | "ncclTeam_t" => Type::Team,
        "ncclComm_t"
        | "cudaStream_t"
        | "ncclWindow_t"
        | "ncclParamHandle_t"
        | "ncclMultimemHandle_t" => Type::Pointer,
        "int"
        | "unsigned"
        | "ncclResult_t"
        | "ncclDataType_t"
        | "ncclRedOp_t"
        | "ncclScalarResidence_t"
        | "ncclCommMemStat_t"
        | "ncclCftTeamMode_t" => Type::Int,
        handle if handle.starts_with("MPI_") => Type::Handle,
        _ => panic!("what is `{parameter}`?"),
    }
}

fn check(function: &Function, (returns, parameters): &(String, Vec<String>)) {
    let declared: Vec<_> = parameters.iter().map(|parameter| type_of(parameter)).collect();
    assert_eq!(Vec::from_iter(function.parameters().map(|p| p.ty)), declared, "{}", function.name);
    assert_eq!(
        function.returns_code,
        function.api == Api::Mpi || returns == "ncclResult_t",
        "{}",
        function.name
    );
    // A parameter that has a name of the table's elsewhere in the list is in the wrong place.
    for (position, ours) in
        function.parameters().enumerate().filter(|(_, ours)| ours.slot.is_some())
    {
        let is_named = |theirs: &String| {
            theirs.rsplit([' ', '*']).next().unwrap().trim_end_matches("[]") == ours.name
        };
        let theirs = parameters.iter().position(is_named);
        assert!(
            theirs.is_none_or(|theirs| theirs == position),
            "{} in {}",
            ours.name,
            function.name
        );
    }
}

fn preprocess_mpi_h(compiler: &Path) -> String {
    output(Command::new(compiler).args(["-E", "-P", "-include", "mpi.h", "-x", "c", "/dev/null"]))
}

/// What neither communicates, waits nor does I/O.
const LOCAL_MPI: &str = concat!(
    "^MPI_(T_|Type_|Info_|Group_|Op_|Status_|Errhandler_|Error_|Keyval_|Attr_|Add_|Remove_|Abi_|Aint_|Get_(count|elements|address|version|library|processor|hw)",
    "|Pack|Unpack|Grequest_|Graph(dims)?_(get|map|neighbors)|Cart(dim)?_(get|coords|map|rank|shift)|Dist_graph_neighbors|Register_datarep|Reduce_local",
    "|Session_(get|attach|call|set|create)|Buffer_attach|Comm_(attach|compare|get|group|rank|remote|size|test)|Win_(get|shared_query)",
    "|File_get_(amode|atomicity|byte_offset|errhandler|group|info|position$|type_extent|view)",
    "|(Address|Alloc_mem|Free_mem|Dims_create|Finalized|Initialized|Is_thread_main|Query_thread|Test_cancelled|Topo_test|Wtick|Wtime|DUP_FN)$)",
    "|_(errhandler|keyval|attr|set_name|c2f|f2c|toint|fromint)$",
);

#[test]
fn the_table_has_all_of_mpi_that_is_not_local() {
    let Some(compiler) = tools::require(tools::in_test_environment("bin/mpicc")) else { return };
    let declared = prototypes(&preprocess_mpi_h(&compiler));
    for function in functions::all().iter().filter(|function| function.name.starts_with("MPI_")) {
        check(function, declared.get(&function.name).expect(&function.name));
    }
    let local = Regex::new(LOCAL_MPI).unwrap();
    let is_missing = |name: &&String| {
        name.starts_with("MPI_") && functions::named(name).is_none() && !local.is_match(name)
    };
    assert_eq!(Vec::from_iter(declared.keys().filter(is_missing)), Vec::<&String>::new());
}

fn headers_under(dir: &Path) -> String {
    let entries = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries
        .map(|path| {
            if path.is_dir() {
                headers_under(&path)
            } else {
                std::fs::read_to_string(path).unwrap()
            }
        })
        .collect()
}

#[test]
fn the_table_has_every_export_of_the_real_nccl() {
    let Some(python) = tools::python() else { return };
    let package =
        output(Command::new(python).args(["-c", "import nvidia.nccl as n; print(*n.__path__)"]));
    let package = PathBuf::from(package.trim());
    let declared = prototypes(&headers_under(&package.join("include")));
    let exports = output(
        Command::new("nm")
            .args(["-D", "--defined-only", "-j"])
            .arg(package.join("lib/libnccl.so.2")),
    );

    let mut checked = 0;
    for name in exports.lines().filter(|name| name.starts_with("nccl")) {
        let function =
            functions::named(name).unwrap_or_else(|| panic!("{name} is not in the table"));
        if let Some(prototype) = declared.get(name) {
            check(function, prototype);
            checked += 1;
        }
    }
    assert!(checked >= 90, "only {checked} prototypes were found");
}
