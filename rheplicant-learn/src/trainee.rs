//! Trains one stage through the rest of its twin.

use burn::module::Module;
use indexmap::IndexMap;
use rheplicant::{Array, Assembly, Execution, Key, Operator, Simulator, State, device, math};
use rheplicant_compile::Port;
use rheplicant_infer::{Driver, Latent, Model, ModelBuilder, NoiseModel, Values};

use crate::error::require;
use crate::training::{Minibatches, Objective};
use crate::{Function, Outcome, Result, Training};

/// Each minibatch of a waterfall is compiled apart.
const MAX_MINIBATCHES: usize = 256;

/// A twin with one stage to train, made by [`train_only`].
#[derive(Clone, Debug)]
pub struct Trainee {
    twin: Assembly,
    node: String,
    /// The path of each weight in the twin, and in its stage.
    paths: IndexMap<String, String>,
    execution: Execution,
}

/// Chooses the stage on `node` for training. No other parameter of the twin can then change.
pub fn train_only(twin: &Assembly, node: &str) -> Result<Trainee> {
    let stage = twin.get(node)?;
    let whole = twin.replace_node(node, stage.clone())?.erase();
    let path = |own: String| Ok((whole.resolve(&format!("{node}.{own}"))?, own));
    let paths = stage.parameters().into_keys().map(path).collect::<Result<IndexMap<_, _>>>()?;
    let name = format!("the stage on `{node}`");
    require(!paths.is_empty(), &name, "without parameters", "a network, or have some to train")?;
    Ok(Trainee { twin: twin.clone(), node: node.into(), paths, execution: Execution::default() })
}

impl Trainee {
    /// Chooses how training runs. It is compiled otherwise.
    pub fn execution(self, execution: Execution) -> Self {
        Self { execution, ..self }
    }

    /// The twin under autodiff with every other stage frozen, for Burn's own optimisers.
    pub fn module(&self) -> Result<Assembly> {
        let stage = self.twin.get(&self.node)?.unfreeze();
        Ok(self.twin.clone().freeze().replace_node(&self.node, stage)?.train())
    }

    /// The task of explaining `data`, which are as for [`Model::builder`]. The loss is chi-squared for
    /// each datum, plus twice the mean logarithm of any part of the noise level that varies.
    pub fn on_data(&self, state: &State, data: Array, noise: NoiseModel) -> Result<Task> {
        let builder = Model::builder(self.twin.clone(), state).execution(self.execution.clone());
        let free = |builder: ModelBuilder, path: &String| {
            builder.free(path, Latent::unconstrained().regularised())
        };
        let model = self.paths.keys().fold(builder, free).observe(data, noise).build()?;
        require(model.n_data() > 0, "the number of data that are not flagged", 0, "at least 1")?;
        Ok(Task { trainee: self.clone(), model })
    }

    /// The task of giving the noiseless waterfall that the twin gives with `stage` in its place. The
    /// noise only weights the cells.
    pub fn on_stage(&self, state: &State, stage: impl Operator, noise: NoiseModel) -> Result<Task> {
        let task = self.on_data(state, Array::full(state.grid().shape(), 0.0), noise)?;
        // The model's twin lacks any stage that its noise stands in for.
        let quiet = task.model.twin().downcast::<Assembly>().unwrap_or(&self.twin);
        let teacher = quiet.replace_node(&self.node, stage)?;
        let data = Simulator::with_execution(&teacher, state, &self.execution)?.run(Key::new(0))?;
        Ok(Task { model: task.model.with_data(&data)?, ..task })
    }
}

/// A stage to train, and the waterfall that it must explain.
#[derive(Clone, Debug)]
pub struct Task {
    trainee: Trainee,
    model: Model,
}

impl Task {
    /// The model whose latents are the stage's weights, named by their paths and without priors.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The twin, with its stage trained.
    ///
    /// Whole time samples are held out. The others are dealt once, at random, into minibatches, which
    /// each pass takes in a new order.
    pub fn fit(&self, training: &Training, driver: impl Into<Driver>) -> Outcome<Assembly> {
        let (driver, Trainee { twin, node, paths, .. }) = (driver.into(), &self.trainee);
        let objective = self.objective(training, driver.key().child(0))?;
        if let Err(error) = self.model.check_start() {
            // A stage's own complaint says more than an engine's.
            self.model.state().diagnose(self.model.twin())?;
            return Err(error.into());
        }
        let start: Vec<_> = paths.keys().map(|path| self.model.init()[path].clone()).collect();
        training.run(&objective, &start, &driver.child(1), |weights| {
            let (host, own) = (device::cpu(), paths.values().cloned());
            let weights = own.zip(weights.iter().map(|array| array.to_tensor(&host))).collect();
            Ok(twin.replace_node(node, twin.get(node)?.bind(&host, &weights)?)?)
        })
    }

    /// The point of the [`model`](Self::model) that `twin` stands at.
    pub fn weights(&self, twin: &Assembly) -> Result<Values> {
        let twin = twin.clone().erase();
        let value = |path: &String| Ok((path.clone(), twin.parameter(path)?));
        self.model.init().keys().map(value).collect()
    }

    fn objective(&self, training: &Training, key: Key) -> Result<Objective> {
        let (misfit, counts) = (self.model.cell_misfit()?, self.model.n_data_by_sample());
        let used = (0..counts.len()).filter(|&sample| counts[sample] > 0).collect();
        let [rows, held] = training.split(used, key)?;
        let size = training.batch.unwrap_or(rows.len());
        let (parts, least) = (rows.len().div_ceil(size), rows.len().div_ceil(MAX_MINIBATCHES));
        let expected = format!("at least {least}, for at most {MAX_MINIBATCHES} minibatches");
        require(parts <= MAX_MINIBATCHES, "batch", size, expected)?;
        let data = |rows: &[usize]| rows.iter().map(|&row| counts[row]).sum::<usize>() as f64;
        // One divisor for all, so that each datum has the same weight whatever is flagged beside it.
        let each = data(&rows) / parts as f64;
        let part = |first| self.loss(&misfit, rows.iter().skip(first).step_by(parts), each);
        let score = |rows: &[usize]| self.loss(&misfit, rows, data(rows));
        Ok(Objective {
            minibatches: Minibatches::Fixed((0..parts).map(part).collect::<Result<_>>()?),
            scores: training.scored(&rows, &held).into_iter().map(score).collect::<Result<_>>()?,
        })
    }

    fn loss<'a>(
        &self,
        misfit: &Function,
        rows: impl IntoIterator<Item = &'a usize>,
        divisor: f64,
    ) -> Result<Function> {
        let mut rows: Vec<_> = rows.into_iter().copied().collect();
        rows.sort_unstable();
        let (misfit, init, paths) =
            (misfit.clone(), self.weights(&self.trainee.twin)?, self.trainee.paths.clone());
        let ports = paths.keys().map(|path| Port::hot(init[path].shape()));
        Ok(Function::new(ports.collect(), self.model.execution(), move |weights, device| {
            // Parameters that other stages declare as latents keep their values.
            let latent = |(name, init): (&String, &Array)| match paths.get_index_of(name) {
                Some(index) => weights[index].clone(),
                None => init.to_tensor(device),
            };
            let cells = misfit.call(&init.iter().map(latent).collect::<Vec<_>>(), device)?;
            let terms = cells.into_iter().enumerate().map(|(output, cells)| {
                let cells = math::only_rows(cells, &rows);
                if output == 0 { cells.square().sum() } else { cells.sum() * 2.0 }
            });
            let total = terms.reduce(|sum, term| sum + term);
            Ok(total
                .map(|total| math::divide(total, divisor).reshape([1, 1]))
                .into_iter()
                .collect())
        })?)
    }
}
