//! The visible GPUs, each with the kernel loaded.

use crate::Result;
use crate::plan::Shape;
use crate::sys::{Compiler, Device, Driver, Memory};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

pub struct Machine {
    /// At least one.
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    pub number: u32,
    pub name: String,
    pub shape: Shape,
    pub(crate) nanoseconds_a_tick: u32,
    pub(crate) device: Device,
}

impl Machine {
    pub fn open() -> Result<Self> {
        let (driver, count) = Driver::start()?;
        let compiler = Compiler::find(driver.vendor, driver.major_version()?)?;
        let (driver, mut code_by_model) = (Rc::new(driver), BTreeMap::new());
        let open = |number| {
            let mut device = Device::open(driver.clone(), number)?;
            let name = device.name()?;
            let code = match code_by_model.entry(name.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(compiler.compile(device.target()?.as_deref())?),
            };
            device.load(code)?;
            let (shape, nanoseconds_a_tick) = (device.shape()?, device.nanoseconds_a_tick()?);
            Ok(Gpu { number, name, shape, nanoseconds_a_tick, device })
        };
        Ok(Self { gpus: (0..count).map(open).collect::<Result<_>>()? })
    }
}

impl Gpu {
    pub fn allocate(&self, bytes: u64) -> Result<Memory<'_>> {
        self.device.allocate(bytes, false)
    }

    /// Lets each use the other's memory. Returns false if they cannot.
    pub fn connect(&self, other: &Self) -> Result<bool> {
        Ok(self.number == other.number
            || self.device.reach(&other.device)? && other.device.reach(&self.device)?)
    }
}
