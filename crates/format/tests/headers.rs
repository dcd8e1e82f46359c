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
    let declaration = Regex::new(
        r"(\w+\*?)[\s*]+((?:MPIX?_|nccl|shmem_|nvshmem)\w+)\s*\(([^()&]*)\)\s*(?:;|__attribute__)",
    )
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

/// Their integers differ in width with the type of data. Each takes one word, and none may be a float.
fn check_shmem(declared: &BTreeMap<String, (String, Vec<String>)>, fewest: usize) {
    let is_float = |text: &str| {
        !text.contains('*') && ["float", "double", "half"].iter().any(|it| text.contains(it))
    };
    let ours = functions::all().iter().filter(|function| function.api == Api::Shmem);
    let known = Vec::from_iter(ours.filter_map(|it| Some((it, declared.get(&it.name)?))));
    assert!(known.len() >= fewest, "only {} prototypes were found", known.len());
    for (function, (returns, parameters)) in known {
        let is_pointer =
            |it: &String| it.contains('*') || it.contains("Stream_t") || it.contains("_cb ");
        let pointers = Vec::from_iter(function.parameters().map(|it| it.ty == Type::Pointer));
        assert_eq!(
            pointers,
            Vec::from_iter(parameters.iter().map(is_pointer)),
            "{}",
            function.name
        );
        assert!(!parameters.iter().chain([returns]).any(|it| is_float(it)), "{}", function.name);
        for (ours, theirs) in function.parameters().zip(parameters).filter(|it| it.0.slot.is_some())
        {
            let is_size = ours.ty == Type::Long;
            assert!(
                ours.ty == Type::Pointer || is_size == theirs.contains("size_t"),
                "{theirs} in {}",
                function.name
            );
        }
    }
}

#[test]
fn openshmem_is_as_open_mpi_declares_it() {
    let Some(compiler) = tools::require("oshcc") else { return };
    let arguments = ["-std=c99", "-E", "-P", "-include", "shmem.h", "-x", "c", "/dev/null"];
    check_shmem(&prototypes(&output(Command::new(compiler).args(arguments))), 600);
}

#[test]
fn nvshmem_is_as_its_headers_declare_it() {
    let Some(python) = tools::python_with_torch() else { return };
    let package =
        output(Command::new(python).args(["-c", "import nvidia.nvshmem as n; print(*n.__path__)"]));
    // CUDA's own headers add nothing to the prototypes.
    let empty = tempfile::tempdir().unwrap();
    for header in ["cuda.h", "cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h"] {
        std::fs::write(empty.path().join(header), "").unwrap();
    }
    let mut compiler = Command::new("c++");
    compiler.arg("-I").arg(empty.path()).arg(format!("-I{}/include", package.trim()));
    compiler.args([
        "-E",
        "-P",
        "-include",
        "nvshmem_host.h",
        "-include",
        "host/nvshmemx_api.h",
        "-xc++",
        "/dev/null",
    ]);
    check_shmem(&prototypes(&output(&mut compiler)), 1000);
}
