//! A parameter that declares itself a latent.

use std::cell::Cell;
use std::ops::Deref;

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
    Param,
};
use burn::tensor::{Device, Tensor};
use indexmap::IndexMap;
use rheplicant::Parameter;

use crate::Latent;

/// A [`Parameter`] with a prior. Any model of a twin that holds one has it as a latent, named by its
/// path, unless the model binds that path itself. Outside a model it is a plain parameter.
///
/// The latent starts at the parameter's value. A name in its prior means the nearest uncertain
/// parameter of that name, in the same module or one around it, which must come first; or else a
/// latent that the model declares.
#[derive(Clone, Debug)]
pub struct Uncertain {
    value: Parameter,
    latent: Latent,
}

impl Uncertain {
    /// With [`Latent::unconstrained`] it is a point value, which optimisers train.
    pub fn new(value: impl Into<Parameter>, latent: impl Into<Latent>) -> Self {
        Self { value: value.into(), latent: latent.into() }
    }

    fn change(self, change: impl FnOnce(Parameter) -> Parameter) -> Self {
        Self { value: change(self.value), ..self }
    }
}

impl Deref for Uncertain {
    type Target = Parameter;

    fn deref(&self) -> &Parameter {
        &self.value
    }
}

thread_local! {
    /// The declaration of the parameter being visited. Burn shows a visitor only names and tensors,
    /// and this reaches it through any nesting of modules without their help.
    static VISITED: Cell<Option<Latent>> = const { Cell::new(None) };
}

/// The latents that `module` declares, by path.
pub(crate) fn declarations(module: &impl Module) -> IndexMap<String, Latent> {
    let mut collector = Collector::default();
    // A visit that panicked may have left its declaration behind.
    VISITED.set(None);
    module.visit(&mut collector);
    collector.found
}

#[derive(Default)]
struct Collector {
    names: Vec<String>,
    found: IndexMap<String, Latent>,
}

impl ModuleVisitor for Collector {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.names.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.names.pop();
    }

    fn visit_float<const D: usize>(&mut self, _: &Param<Tensor<D>>) {
        self.found.extend(VISITED.take().map(|latent| (self.names.join("."), latent)));
    }
}

impl Module for Uncertain {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        VISITED.set(Some(self.latent.clone()));
        self.value.visit(visitor);
        VISITED.set(None);
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        self.change(|value| value.map(mapper))
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        self.value.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        self.change(|value| value.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.change(|value| value.to_device(device))
    }

    fn train(self) -> Self {
        self.change(Module::train)
    }

    fn valid(&self) -> Self {
        self.clone().change(|value| value.valid())
    }

    fn materialize(self) -> Self {
        self.change(Module::materialize)
    }
}

impl ModuleDisplayDefault for Uncertain {
    fn content(&self, content: Content) -> Option<Content> {
        self.value.content(content)
    }
}

impl ModuleDisplay for Uncertain {}
