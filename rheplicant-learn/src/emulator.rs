//! A network from a source's parameters to its output, which stands in for it under their names.

use std::path::Path;
use std::sync::Arc;

use burn::tensor::Tensor;
use indexmap::IndexMap;
use rheplicant::{
    AnyOperator, Array, Assembly, Execution, Field, Grid, Key, Named, Operator, Parameter, Shape,
    State, delegate_module,
};
use rheplicant_compile::Port;
use rheplicant_infer::{Driver, Latent, Model, NoiseModel, Site, Values};
use serde::{Deserialize, Serialize};

use crate::error::{require, require_count};
use crate::scaling::Moments;
use crate::store::{self, Contents};
use crate::surrogate::require_source;
use crate::training::Objective;
use crate::{Architecture, Function, Interval, Mlp, Outcome, Result, Training};

/// The most values in a table of simulations: 1 GiB.
pub(crate) const MAX_VALUES: usize = 1 << 27;
/// The points at which an emulator's accuracy is measured.
const TEST_POINTS: u64 = 200;

/// How an [`Emulator`] is made.
#[derive(Clone, Debug, Serialize)]
pub struct Emulation {
    /// How many times the stage is run, at uniform draws from the ranges.
    pub simulations: usize,
    /// The hidden layers.
    pub architecture: Architecture,
    /// The loss is the mean squared error, over the variance of the stage's output.
    pub training: Training,
    /// How the stage and the training run.
    #[serde(skip)]
    pub execution: Execution,
}

impl Default for Emulation {
    fn default() -> Self {
        Self {
            simulations: 10_000,
            architecture: Architecture { width: 48, depth: 3, ..Architecture::default() },
            training: Training {
                steps: 60_000,
                rate: 3e-3,
                batch: Some(64),
                check_every: 200,
                ..Training::default()
            },
            execution: Execution::default(),
        }
    }
}

/// Where an emulator holds, and its standardisation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Domain {
    /// Each parameter's values when it was trained, and the range of each.
    parameters: IndexMap<String, Vec<(f64, Interval)>>,
    freq: Vec<f64>,
    /// Only if the output varies in time.
    time: Option<Vec<f64>>,
    shape: Shape,
    output: Moments,
    node: Option<String>,
    label: Option<String>,
}

impl Domain {
    /// The network's inputs and outputs.
    pub fn sizes(&self) -> rheplicant::Result<[usize; 2]> {
        Grid::check_size(self.shape)?;
        let outputs = self.shape[0] * self.shape[1];
        self.output.check("the standardisation of the output", outputs)?;
        for (name, elements) in &self.parameters {
            require_count(&format!("the length of `{name}`"), elements.len(), MAX_VALUES)?;
            elements.iter().try_for_each(|(_, range)| range.check(name))?;
        }
        Ok([self.parameters.values().map(Vec::len).sum(), outputs])
    }
}

impl Emulation {
    /// Emulates the source `stage` on the grid of `state`. Each entry of `ranges` is the path of a
    /// parameter in the stage, with an interval for each of its values. Others stay as they are.
    pub fn fit<S: Into<String>>(
        &self,
        stage: &impl Operator,
        state: &State,
        ranges: impl IntoIterator<Item = (S, Vec<Interval>)>,
        driver: impl Into<Driver>,
    ) -> Outcome<Emulator> {
        self.training.check()?;
        let (stage, driver): (_, Driver) = (stage.clone().erase(), driver.into());
        let mut parameters = IndexMap::new();
        for (path, ranges) in ranges {
            let path = stage.resolve(&path.into())?;
            let elements = elements(&path, &stage.parameter(&path)?, ranges)?;
            let repeated = parameters.insert(path.clone(), elements).is_some();
            require(!repeated, &format!("`{path}`"), "listed twice", "listed once")?;
        }
        let dim: usize = parameters.values().map(Vec::len).sum();
        require_count("the number of values to emulate", dim, 1024)?;
        let function = self.function(&stage, state, &parameters)?;
        let shape = function.outputs()[0];
        let cells = shape[0] * shape[1];
        let network = self.architecture.init(dim, cells, driver.key().child(0))?;
        require_count("simulations", self.simulations, MAX_VALUES / (dim + cells))?;

        let mut stream = driver.key().child(1).stream();
        let inputs = Array::from_fn([self.simulations, dim], |_, _| 2.0 * stream.uniform() - 1.0);
        let ranges: Vec<_> = parameters.values().flatten().map(|element| element.1).collect();
        let values = Array::from_fn(inputs.shape(), |row, i| ranges[i].at(inputs.at(row, i)));
        let outputs = function.runner().map(&[values.clone().into()])?[0].read()?;
        if let Some(at) = outputs.values().iter().position(|value| !value.is_finite()) {
            let found = format!("not finite at {:?}", values.row_values(at / cells));
            require(false, "the stage's output", found, "finite; narrow the ranges")?;
        }
        let output = common_scale(&outputs);
        let tables = [inputs, output.standardise(&outputs)];
        let squares = move |output: Tensor<2>, target: Tensor<2>| {
            ((output - target).square().sum() * (1.0 / cells as f64)).reshape([1, 1])
        };
        let (training, key) = (&self.training, driver.key().child(2));
        let objective =
            Objective::of_tables(&network, tables, squares, training, &self.execution, key)?;
        let domain = Domain {
            parameters,
            freq: state.grid().freq().into(),
            time: stage.forward(state)?.data()?.spans()[0].then(|| state.grid().time().into()),
            shape,
            output,
            node: stage.node().map(Into::into),
            label: stage.label().map(Into::into),
        };
        training.run(&objective, &network.weights()?, &driver.child(3), |weights| {
            Ok(Emulator::new(domain, Mlp::new(self.architecture.activation, &weights)?))
        })
    }

    /// From a row of all the parameters' values to the stage's output.
    fn function(
        &self,
        stage: &AnyOperator,
        state: &State,
        parameters: &IndexMap<String, Vec<(f64, Interval)>>,
    ) -> Result<Function> {
        let sizes = parameters.iter().map(|(path, elements)| (path, [1, elements.len()]));
        let sites = Site::pack(sizes);
        let ports = vec![Port::hot([1, sites.iter().map(|site| site.range.len()).sum()])];
        let (stage, state) = (stage.clone(), state.clone());
        require_source(&state, "an emulator")?;
        let function = Function::new(ports, &self.execution, move |row, device| {
            let paths = sites.iter().map(|site| site.name.clone());
            let bound = stage.bind(device, &paths.zip(Site::split(&row[0], &sites)).collect())?;
            Ok(vec![bound.forward(&state.for_engine(device))?.data()?.tensor()])
        });
        Ok(function.map_err(|error| match error.cause() {
            rheplicant::Error::MissingData | rheplicant::Error::MissingKey => {
                let expected = "a source that draws no random numbers; use a surrogate otherwise";
                rheplicant::Error::setting(
                    "the stage to emulate",
                    "a transform, or random",
                    expected,
                )
            }
            _ => error,
        })?)
    }
}

/// Each value of a parameter with its range.
fn elements(path: &str, value: &Array, ranges: Vec<Interval>) -> Result<Vec<(f64, Interval)>> {
    let [rows, count] = value.shape();
    require(rows == 1, &format!("`{path}`"), format!("{rows} x {count}"), "a number or one row")?;
    let (name, expected) = (format!("the number of ranges for `{path}`"), count.to_string());
    require(ranges.len() == count, &name, ranges.len(), expected)?;
    ranges.iter().try_for_each(|range| range.check(path))?;
    Ok(value.values().iter().copied().zip(ranges).collect())
}

/// Each column's mean, and one width for all, so that equal errors count equally.
fn common_scale(table: &Array) -> Moments {
    let Moments { mean, sd } = Moments::of(table);
    let squares = table.values().iter().zip(mean.iter().cycle()).map(|(x, m)| (x - m).powi(2));
    let common = (squares.sum::<f64>() / table.values().len() as f64).sqrt();
    Moments { mean, sd: if common > 0.0 { vec![common; sd.len()] } else { sd } }
}

/// A trained stand-in for a source. Its parameters are those that were emulated, and not its weights.
///
/// It refuses another grid, and values outside their ranges. Under an engine such a point has a
/// density of zero, so keep the priors inside the ranges.
#[derive(Clone, Debug)]
pub struct Emulator {
    parameters: Named<Parameter>,
    fitted: Arc<(Domain, Mlp)>,
}

delegate_module!(Emulator, parameters);

/// An emulator's error in the waterfall, over uniform draws from its ranges.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Accuracy {
    /// The root mean square error, in the units of the data.
    pub rms: f64,
    /// The root mean square of each cell's error over its noise.
    pub rms_over_noise: f64,
    /// The root of the chi-squared that the error adds, as a root mean square over the draws. To
    /// first order, no posterior mean moves by more standard deviations than this.
    pub shift: f64,
    /// The same for the worst draw.
    pub worst_shift: f64,
}

impl Emulator {
    pub(crate) fn new(domain: Domain, network: Mlp) -> Self {
        let parameter = |(name, elements): (&String, &Vec<(f64, Interval)>)| {
            let values: Vec<_> = elements.iter().map(|element| element.0).collect();
            (name.clone(), Parameter::from(Array::row(values)))
        };
        let parameters = domain.parameters.iter().map(parameter).collect();
        Self { parameters, fitted: Arc::new((domain, network)) }
    }

    /// Writes a new file for [`load_operator`](crate::load_operator), with the parameters' present values.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut domain = self.fitted.0.clone();
        for (elements, (_, own)) in domain.parameters.values_mut().zip(self.parameters.iter()) {
            let values = own.field().to_array()?;
            elements.iter_mut().zip(values.values()).for_each(|(old, &new)| old.0 = new);
        }
        store::save(path.as_ref(), &self.fitted.1, Contents::Emulator(domain))
    }

    /// The error against `noise` when this replaces the stage on `node` of `twin`.
    pub fn accuracy(
        &self,
        twin: &Assembly,
        node: &str,
        state: &State,
        noise: NoiseModel,
        key: Key,
    ) -> Result<Accuracy> {
        let parameters = &self.fitted.0.parameters;
        let model = |twin: Assembly| {
            let blank = Array::full(state.grid().shape(), 0.0);
            let builder = Model::builder(twin, state).observe(blank, noise.clone());
            let paths = parameters.keys().map(|name| format!("{node}.{name}"));
            paths
                .fold(builder, |builder, path| builder.free(&path, Latent::unconstrained()))
                .build()
        };
        let (exact, emulated) =
            (model(twin.clone())?, model(twin.replace_node(node, self.clone())?)?);
        let (mut squares, mut chi2, mut worst) = (0.0, 0.0, 0.0f64);
        for point in 0..TEST_POINTS {
            let mut stream = key.child(point).stream();
            let draw = |(name, elements): (&String, &Vec<(f64, Interval)>)| {
                let value = |_, i: usize| elements[i].1.at(2.0 * stream.uniform() - 1.0);
                (format!("{node}.{name}"), Array::from_fn([1, elements.len()], value))
            };
            let at: Values = parameters.iter().map(draw).collect();
            let fit = emulated.with_data(&exact.predict(&at)?)?.fit(&at)?;
            if !fit.chi2.is_finite() {
                state.diagnose(&emulated.twin_at(&at)?)?;
            }
            squares += fit.residual_rms.powi(2) / TEST_POINTS as f64;
            (chi2, worst) = (chi2 + fit.chi2 / TEST_POINTS as f64, worst.max(fit.chi2));
        }
        Ok(Accuracy {
            rms: squares.sqrt(),
            rms_over_noise: (chi2 / exact.n_data() as f64).sqrt(),
            shift: chi2.sqrt(),
            worst_shift: worst.sqrt(),
        })
    }
}

impl Operator for Emulator {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let ((domain, network), grid) = (&*self.fitted, state.grid());
        require_source(state, "an emulator")?;
        let same = |own: &[f64], other: &[f64]| {
            let near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-12 * a.abs();
            own.len() == other.len() && own.iter().zip(other).all(near)
        };
        let fits = same(&domain.freq, grid.freq())
            && domain.time.as_ref().is_none_or(|time| same(time, grid.time()));
        let expected = "the one that the emulator was trained on; train it on this one";
        require(fits, "the grid", "another", expected)?;
        let mut inputs = Vec::new();
        for ((name, parameter), elements) in self.parameters.iter().zip(domain.parameters.values())
        {
            let values = parameter.field().to_device(state.device());
            for (index, (_, range)) in elements.iter().enumerate() {
                inputs.push(range.unit_inside(name, &values.element(index), state)?.tensor());
            }
        }
        let output = Field::from(network.forward_frozen(Tensor::cat(inputs, 1)));
        let [mean, sd] = [&domain.output.mean, &domain.output.sd].map(|v| Array::row(&v[..]));
        state.with_data(
            (output * Field::from(sd) + Field::from(mean)).tensor().reshape(domain.shape),
        )
    }

    fn node(&self) -> Option<&str> {
        self.fitted.0.node.as_deref()
    }

    fn label(&self) -> Option<&str> {
        self.fitted.0.label.as_deref()
    }
}
