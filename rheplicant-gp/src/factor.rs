//! The evidence of a regression: at one point, and as a factor of a model.

use burn::module::Module;
use rheplicant::{Array, Error, Execution, Field, Grid, Mask, Operator, Result, State, device};
use rheplicant_compile::{Function, Port};
use rheplicant_infer::{Model, ModelBuilder, NoiseModel, Values};

use crate::{Fields, Regression, require_finite};

/// How well some hyperparameters account for the values.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    /// The log density of the values, with the process integrated out.
    pub log_evidence: f64,
    /// Its gradient by each hyperparameter.
    pub gradient: Values,
    /// What had to be added to the kernel matrix's diagonal, as a fraction of that diagonal's mean.
    /// It is 0, or from 1e-10 to 1e-4.
    pub jitter: f64,
}

impl Regression {
    /// The evidence and its gradient. To evaluate them many times, use a [`model`](Self::model),
    /// which compiles them once.
    pub fn evidence(&self, at: &Values) -> Result<Evidence> {
        let (jitter, names) = (self.jitter(at)?, self.names());
        let (log_evidence, gradient) = if names.is_empty() {
            (self.log_evidence(&Fields::new())?.to_array()?, Vec::new())
        } else {
            let given = names.iter().map(|name| {
                at.get(name).ok_or_else(|| Error::unknown("hyperparameter", name, at.keys()))
            });
            let given = given.collect::<Result<Vec<_>>>()?;
            let ports = given.iter().map(|value| Port::hot(value.shape())).collect();
            let (this, own) = (self.clone(), names.clone());
            let function =
                Function::<Error>::new(ports, &Execution::Compiled, move |inputs, on| {
                    let values = own.iter().cloned().zip(inputs.iter().cloned().map(Field::from));
                    Ok(vec![this.log_evidence(&values.collect())?.to_device(on).tensor()])
                })?;
            let point: Vec<_> = given.iter().map(|value| value.values()).collect();
            let all: Vec<_> = (0..names.len()).collect();
            let mut outputs = function.gradient(&all)?.runner().evaluate(&point)?;
            (outputs.remove(0), outputs)
        };
        let log_evidence = log_evidence.at(0, 0);
        require_finite(log_evidence)?;
        Ok(Evidence { log_evidence, gradient: names.into_iter().zip(gradient).collect(), jitter })
    }

    /// The start of a model whose likelihood is the evidence. Declare each hyperparameter as a
    /// latent and build it; every engine then runs it.
    pub fn model(&self) -> ModelBuilder {
        self.add_to(bare_model(), "evidence")
    }

    /// Adds the evidence to a model, as a factor called `name` of the latents that it reads.
    pub fn add_to(&self, builder: ModelBuilder, name: &str) -> ModelBuilder {
        let (this, names) = (self.clone(), self.names());
        builder.costing(self.cost()).factor_with(name, names.clone(), move |args| {
            let values: Fields = names.iter().cloned().zip(args.iter().cloned()).collect();
            let is_plain =
                |arg: &Field| arg.tensor().device() == device::cpu() && !arg.tensor().is_autodiff();
            // The model tries its start on the host, where a failure can be explained.
            if args.iter().all(is_plain) {
                let at = values.iter().map(|(name, value)| Ok((name.clone(), value.to_array()?)));
                this.jitter(&at.collect::<Result<_>>()?)?;
            }
            this.log_evidence(&values)
        })
    }
}

#[derive(Module, Debug)]
struct Silence {
    level: f64,
}

impl Operator for Silence {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(Field::scalar(self.level))
    }
}

/// The start of a model with no twin and no data, whose likelihood is its factors.
///
/// With a [`GpPrior`](crate::GpPrior) on a latent, it fits counts, flags or outliers.
pub fn bare_model() -> ModelBuilder {
    let grid = Grid::new([0.0], [1.0]).expect("one cell makes a grid");
    let unseen = NoiseModel::homoscedastic(1.0).flagged(Mask::from_fn([1, 1], |_, _| true));
    Model::builder(Silence { level: 0.0 }, &State::new(&grid)).observe(Array::scalar(0.0), unseen)
}
