//! A field that an operator owns and inference can bind.

use burn::module::Param;
use burn::tensor::Tensor;

use crate::operator::delegate_module;
use crate::{Error, Field, Result, State};

/// The axes along which an operator lets a parameter vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Varies {
    /// One number only.
    Never,
    /// One number, or one for each sample.
    InTime,
    /// One number, or one for each channel.
    InFreq,
    /// Along either axis, but not both.
    InOne,
    /// Any field.
    Freely,
}

/// A differentiable parameter on the grid. It is a Burn module, addressed by its field's name.
#[derive(Clone, Debug)]
pub struct Parameter {
    value: Param<Tensor<2>>,
    spans: [bool; 2],
}

delegate_module!(Parameter, value);

impl Parameter {
    /// The current value.
    pub fn field(&self) -> Field {
        Field::from(self.value.val()).spanning(self.spans)
    }

    /// The current value, once it is known to fit the state's grid. `name` is for the message.
    pub fn on(&self, state: &State, name: &str, varies: Varies) -> Result<Field> {
        let field = self.field();
        let expected = match (varies, self.spans) {
            (Varies::Never, [true, _] | [_, true]) => "one number",
            (Varies::InTime, [_, true]) => "one number, or one for each time sample",
            (Varies::InFreq, [true, _]) => "one number, or one for each channel",
            (Varies::InOne, [true, true]) => {
                "one number, or one for each channel, or one for each time sample"
            }
            _ => {
                return field
                    .check(name, state.grid().shape())
                    .map(|()| field.to_device(state.device()));
            }
        };
        Err(Error::shape(name, field.describe(), expected))
    }
}

impl<T: Into<Field>> From<T> for Parameter {
    fn from(value: T) -> Self {
        let field = value.into();
        Self { value: Param::from_tensor(field.tensor().detach()), spans: field.spans() }
    }
}
