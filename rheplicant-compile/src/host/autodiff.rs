//! Gives Burn's autodiff the backward rule of a host operation.

use std::sync::Arc;

use burn::backend::{DispatchKindConversion, DispatchTensor, Flex};
use burn::tensor::Tensor;
use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::{
    BalancedCheckpointing, CheckpointStrategy, NoCheckpointing,
};
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops, OpsKind, binary};
use burn_backend::tensor::FloatTensor;
use burn_backend::{AutodiffBackend, Backend};

use super::Host;
use crate::Error;

/// One application of a host operation, with its tensors outside autodiff.
#[derive(Debug)]
pub(crate) struct Rule {
    pub op: Host,
    pub inputs: Vec<Tensor<2>>,
    pub output: Tensor<2>,
}

impl Rule {
    /// The output, joined to whichever of `inputs` are under autodiff. They are on the CPU.
    pub(super) fn track(self, inputs: &[Tensor<2>]) -> Result<Tensor<2>, Error> {
        if !inputs.iter().any(Tensor::is_autodiff) {
            return Ok(self.output);
        }
        let rule = Arc::new(self);
        let tracked = rule.track_by::<NoCheckpointing>(inputs);
        tracked
            .or_else(|| rule.track_by::<BalancedCheckpointing>(inputs))
            .ok_or_else(|| Error::Read("they differ in their gradient checkpointing".into()))
    }

    fn track_by<C: CheckpointStrategy>(self: &Arc<Self>, inputs: &[Tensor<2>]) -> Option<Tensor<2>>
    where
        DispatchTensor: DispatchKindConversion<Autodiff<Flex, C>> + DispatchKindConversion<Flex>,
    {
        let tracked = inputs.iter().enumerate().filter(|(_, input)| input.is_autodiff());
        let tracked = tracked.map(|(index, input)| {
            Some((index, input.clone().try_into_primitive::<Autodiff<Flex, C>>().ok()?))
        });
        let output = self.output.clone().try_into_primitive::<Flex>().ok()?;
        let joined = self.join::<Flex, C>(output, tracked.collect::<Option<Vec<_>>>()?);
        Some(Tensor::from_primitive::<Autodiff<Flex, C>>(joined))
    }

    /// `output` under autodiff, as a function of these numbered inputs.
    pub fn join<B: Backend, C: CheckpointStrategy>(
        self: &Arc<Self>,
        output: FloatTensor<B>,
        inputs: impl IntoIterator<Item = (usize, FloatTensor<Autodiff<B, C>>)>,
    ) -> FloatTensor<Autodiff<B, C>>
    where
        DispatchTensor: DispatchKindConversion<B>,
    {
        let start = Autodiff::<B, C>::from_inner(output.clone());
        inputs.into_iter().fold(start, |chain, (index, input)| {
            let step = Backward::<B, 2>::prepare::<C>(Link, [chain.node(), input.node()]);
            match step.compute_bound().stateful() {
                OpsKind::Tracked(step) => step.finish((self.clone(), index), output.clone()),
                OpsKind::UnTracked(step) => step.finish(output.clone()),
            }
        })
    }
}

/// A step in Burn has a fixed number of parents. So each input gets its own, in a chain that passes
/// the output up and its gradient down unchanged.
#[derive(Debug)]
struct Link;

impl<B: Backend> Backward<B, 2> for Link
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = (Arc<Rule>, usize);

    fn backward(self, ops: Ops<Self::State, 2>, grads: &mut Gradients, _: &mut Checkpointer) {
        let (rule, index) = ops.state;
        // Burn's backward pass has no errors but panics, which a `Function` turns back into errors.
        let pull = |cotangent| {
            let (op, wanted) = (&rule.op.0, rule.inputs[index].dims());
            let gradient = op
                .pull_back(&rule, index, Tensor::from_primitive::<B>(cotangent))
                .unwrap_or_else(|error| panic!("in the gradient of {}: {error}", op.label()));
            assert_eq!(
                gradient.dims(),
                wanted,
                "the gradient of {} has the wrong shape",
                op.label()
            );
            let gradient = super::at(gradient, &rule.output.device());
            gradient.try_into_primitive::<B>().expect("a gradient is outside autodiff")
        };
        binary::<B, _, _>(ops.parents, ops.node, grads, |cotangent| cotangent, pull);
    }
}
