//! Parameters by their dotted paths, such as `noise_wave.t_unc`, each seen as a matrix.

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{DType, Device, Tensor};
use indexmap::IndexMap;

use super::{AnyOperator, Operator};
use crate::{Array, Assembly, Error, Result, Shape, device};

struct Paths<F> {
    names: Vec<String>,
    call: F,
}

fn matrix<const D: usize>(tensor: Tensor<D>) -> Tensor<2> {
    let columns = tensor.dims()[D - 1];
    let rows = tensor.dims()[..D - 1].iter().product::<usize>();
    tensor.reshape([rows, columns])
}

impl<F: FnMut(String, Tensor<2>)> ModuleVisitor for Paths<F> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.names.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.names.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        (self.call)(self.names.join("."), matrix(param.val()));
    }
}

impl<F: FnMut(&str) -> Option<Tensor<2>>> ModuleMapper for Paths<F> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.names.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.names.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        match (self.call)(&self.names.join(".")) {
            Some(new) => param.map(|old| new.reshape(old.dims())),
            // Burn's own layers are float32 if they were made before the device was set up.
            None if param.val().dtype() != DType::F64 => param.map(device::settled),
            None => param,
        }
    }
}

pub(super) fn visit_paths(module: &impl Module, call: impl FnMut(String, Tensor<2>)) {
    module.visit(&mut Paths { names: Vec::new(), call });
}

fn map_paths<M: Module>(module: M, call: impl FnMut(&str) -> Option<Tensor<2>>) -> M {
    module.map(&mut Paths { names: Vec::new(), call })
}

impl AnyOperator {
    /// The shape of every parameter, by its path. Axes before the last count as rows.
    pub fn parameters(&self) -> IndexMap<String, Shape> {
        let mut shapes = IndexMap::new();
        visit_paths(self, |path, tensor| _ = shapes.insert(path, tensor.dims()));
        shapes
    }

    /// The path as [`parameters`](Self::parameters) lists it. In an assembly, an operator with a
    /// label also answers to its instance id: `cal_loads_2.t_load` for `cal_loads.hot.t_load`.
    pub fn resolve(&self, path: &str) -> Result<String> {
        let full =
            self.downcast::<Assembly>().map_or(Ok(path.into()), |twin| twin.full_path(path))?;
        let known = self.parameters();
        if known.contains_key(&full) {
            Ok(full)
        } else {
            Err(Error::unknown("parameter", path, known.keys()))
        }
    }

    /// The value of one parameter.
    pub fn parameter(&self, path: &str) -> Result<Array> {
        let (path, mut found) = (self.resolve(path)?, Vec::new());
        visit_paths(self, |own, tensor| found.extend((own == path).then_some(tensor)));
        Ok(Array::from_tensor(found.swap_remove(0))?)
    }

    /// A copy on `device`, outside autodiff, with these tensors as the parameters at their
    /// [resolved](Self::resolve) paths. Gradients flow back to the tensors.
    pub fn bind(&self, device: &Device, values: &IndexMap<String, Tensor<2>>) -> Result<Self> {
        let shapes = self.parameters();
        for (path, value) in values {
            let own =
                shapes.get(path).ok_or_else(|| Error::unknown("parameter", path, shapes.keys()))?;
            if *own != value.dims() {
                let [own, found] =
                    [*own, value.dims()].map(|shape| format!("{} x {}", shape[0], shape[1]));
                let expected = format!(
                    "{own}, as that parameter is in the twin; give one the other's shape (as a \
                     formula, `1 + 0*t` has a value for each sample, and `1 + 0*x` for each \
                     channel)"
                );
                return Err(Error::shape(format!("the value for `{path}`"), found, expected));
            }
        }
        // Binding comes last, because `valid` and `to_device` would cut the gradient.
        let moved = self.valid().to_device(&device.clone().without_autodiff());
        Ok(map_paths(moved, |path| values.get(path).cloned()).erase())
    }
}
