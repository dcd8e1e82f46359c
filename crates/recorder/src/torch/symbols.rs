//! The C++ functions of `libtorch_cpu` that are interposed. The build script shares this file.
//!
//! A mangled name spells out its parameters' types, so a function that PyTorch has changed is simply
//! not met. Those that take a string come twice: PyPI's wheels before 2.7 have libstdc++'s old strings.

use Kind::*;
use Nesting::*;
use Observation::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A traced function, and how it is given what it sends, or its keys, and what it receives.
    Call(&'static str, [Nesting; 2]),
    Observed(Observation),
}

/// How many `std::vector`s are around a tensor or a string.
#[derive(Clone, Copy, PartialEq)]
pub enum Nesting {
    Single,
    List,
    Lists,
}

/// What is learnt from a function that is no call of the program's.
#[derive(Clone, Copy, PartialEq)]
pub enum Observation {
    NewPrefixStore,
    SetGroupName,
    SetGroupDescription,
    /// Each of a group's operations begins with it.
    GetBackend,
    DestroyBackend,
    GlooWorker,
    DestroyWork,
    ReduceBucket,
    Backward,
    /// `torch.profiler.record_function`, which PyTorch calls whether it is being profiled or not.
    BeginRecord,
    EndRecord,
    /// `torch.save`.
    BeginArchive,
    EndArchive,
}

#[rustfmt::skip]
pub const SYMBOLS: &[(&str, Kind)] = &[
    ("_ZN4c10d16ProcessGroupGlooC1ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE", Call("gloo:new_group", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo7barrierERKNS_14BarrierOptionsE", Call("gloo:barrier", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo9broadcastERSt6vectorIN2at6TensorESaIS3_EERKNS_16BroadcastOptionsE", Call("gloo:broadcast", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo6reduceERSt6vectorIN2at6TensorESaIS3_EERKNS_13ReduceOptionsE", Call("gloo:reduce", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo19allreduce_coalescedERSt6vectorIN2at6TensorESaIS3_EERKNS_25AllreduceCoalescedOptionsE", Call("gloo:all_reduce", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE", Call("gloo:all_reduce", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo6gatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_13GatherOptionsE", Call("gloo:gather", [List, Lists])),
    ("_ZN4c10d16ProcessGroupGloo7scatterERSt6vectorIN2at6TensorESaIS3_EERS1_IS5_SaIS5_EERKNS_14ScatterOptionsE", Call("gloo:scatter", [Lists, List])),
    ("_ZN4c10d16ProcessGroupGloo19allgather_coalescedERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE", Call("gloo:all_gather", [List, Lists])),
    ("_ZN4c10d16ProcessGroupGloo9allgatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE", Call("gloo:all_gather", [List, Lists])),
    ("_ZN4c10d16ProcessGroupGloo13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE", Call("gloo:all_to_all", [Single, Single])),
    ("_ZN4c10d16ProcessGroupGloo17all_to_all_singleERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE", Call("gloo:all_to_all", [Single, Single])),
    ("_ZN4c10d16ProcessGroupGloo8alltoallERSt6vectorIN2at6TensorESaIS3_EES6_RKNS_15AllToAllOptionsE", Call("gloo:all_to_all", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE", Call("gloo:collective", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo4sendERSt6vectorIN2at6TensorESaIS3_EEii", Call("gloo:send", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo4recvERSt6vectorIN2at6TensorESaIS3_EEii", Call("gloo:recv", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo13recvAnysourceERSt6vectorIN2at6TensorESaIS3_EEi", Call("gloo:recvAnySource", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo8RecvWork4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("gloo:wait", [List, List])),
    ("_ZN4c10d16ProcessGroupGloo8SendWork4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("gloo:wait", [List, List])),
    ("_ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("gloo:wait", [List, List])),
    ("_ZN4c10d4Work11isCompletedEv", Call("gloo:is_completed", [List, List])),
    ("_ZN4c10d7Reducer17finalize_backwardEv", Call("gloo:wait_buckets", [List, List])),

    ("_ZN4c10d8TCPStore3getERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", Call("store:get", [Single, Single])),
    ("_ZN4c10d8TCPStore3getERKSs", Call("store:get", [Single, Single])),
    ("_ZN4c10d8TCPStore8queuePopERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEb", Call("store:get", [Single, Single])),
    ("_ZN4c10d9FileStore3getERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", Call("store:get", [Single, Single])),
    ("_ZN4c10d9FileStore3getERKSs", Call("store:get", [Single, Single])),
    ("_ZN4c10d8TCPStore8multiGetERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EE", Call("store:get", [List, List])),
    ("_ZN4c10d8TCPStore8multiGetERKSt6vectorISsSaISsEE", Call("store:get", [List, List])),
    ("_ZN4c10d8TCPStore4waitERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EE", Call("store:wait", [List, List])),
    ("_ZN4c10d8TCPStore4waitERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("store:wait", [List, List])),
    ("_ZN4c10d8TCPStore4waitERKSt6vectorISsSaISsEE", Call("store:wait", [List, List])),
    ("_ZN4c10d8TCPStore4waitERKSt6vectorISsSaISsEERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("store:wait", [List, List])),
    ("_ZN4c10d9FileStore4waitERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EE", Call("store:wait", [List, List])),
    ("_ZN4c10d9FileStore4waitERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("store:wait", [List, List])),
    ("_ZN4c10d9FileStore4waitERKSt6vectorISsSaISsEE", Call("store:wait", [List, List])),
    ("_ZN4c10d9FileStore4waitERKSt6vectorISsSaISsEERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("store:wait", [List, List])),
    ("_ZN4c10d8TCPStore7barrierERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEElRKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", Call("store:wait", [Single, Single])),
    ("_ZN4c10d8TCPStore3addERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEl", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore3addERKSsl", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore3setERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore3setERKSsRKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore6appendERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore6appendERKSsRKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore9queuePushERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d9FileStore3addERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEl", Call("store:set", [Single, Single])),
    ("_ZN4c10d9FileStore3addERKSsl", Call("store:set", [Single, Single])),
    ("_ZN4c10d9FileStore3setERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d9FileStore3setERKSsRKSt6vectorIhSaIhEE", Call("store:set", [Single, Single])),
    ("_ZN4c10d8TCPStore8multiSetERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EERKS1_IS1_IhSaIhEESaISD_EE", Call("store:set", [List, List])),
    ("_ZN4c10d8TCPStore8multiSetERKSt6vectorISsSaISsEERKS1_IS1_IhSaIhEESaIS7_EE", Call("store:set", [List, List])),
    ("_ZN4c10d8TCPStore10compareSetERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEESD_", Call("store:compare_set", [Single, Single])),
    ("_ZN4c10d8TCPStore10compareSetERKSsRKSt6vectorIhSaIhEES7_", Call("store:compare_set", [Single, Single])),
    ("_ZN4c10d9FileStore10compareSetERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEESD_", Call("store:compare_set", [Single, Single])),
    ("_ZN4c10d9FileStore10compareSetERKSsRKSt6vectorIhSaIhEES7_", Call("store:compare_set", [Single, Single])),

    ("_ZN4c10d11PrefixStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEN3c1013intrusive_ptrINS_5StoreENS7_6detail34intrusive_target_default_null_typeIS9_EEEE", Observed(NewPrefixStore)),
    ("_ZN4c10d11PrefixStoreC1ESsN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEE", Observed(NewPrefixStore)),
    ("_ZN4c10d12ProcessGroup12setGroupNameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", Observed(SetGroupName)),
    ("_ZN4c10d12ProcessGroup12setGroupNameERKSs", Observed(SetGroupName)),
    ("_ZN4c10d12ProcessGroup12setGroupDescERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", Observed(SetGroupDescription)),
    ("_ZN4c10d12ProcessGroup12setGroupDescERKSs", Observed(SetGroupDescription)),
    ("_ZN4c10d12ProcessGroup10getBackendEN3c1010DeviceTypeE", Observed(GetBackend)),
    ("_ZN4c10d7BackendD2Ev", Observed(DestroyBackend)),
    ("_ZN4c10d16ProcessGroupGloo7runLoopEi", Observed(GlooWorker)),
    ("_ZN4c10d4WorkD2Ev", Observed(DestroyWork)),
    ("_ZN4c10d7Reducer17all_reduce_bucketERNS0_6BucketE", Observed(ReduceBucket)),
    ("_ZN4c10d7Reducer25all_reduce_local_used_mapEv", Observed(ReduceBucket)),
    ("_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_", Observed(Backward)),
    ("_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b", Observed(Backward)),
    ("_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E", Observed(BeginRecord)),
    ("_ZN5torch8autograd8profiler25record_function_enter_newERKSsRKSt8optionalISsE", Observed(BeginRecord)),
    ("_ZN2at14RecordFunction3endEv", Observed(EndRecord)),
    ("_ZN6caffe29serialize19PyTorchStreamWriter5setupERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", Observed(BeginArchive)),
    ("_ZN6caffe29serialize19PyTorchStreamWriter5setupERKSs", Observed(BeginArchive)),
    ("_ZN6caffe29serialize19PyTorchStreamWriter14writeEndOfFileEv", Observed(EndArchive)),
];
