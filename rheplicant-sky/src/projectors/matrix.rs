//! A projector that is given as a matrix.

use burn::module::Module;
use burn::tensor::Tensor;
use rheplicant::{Array, Error, Parameter, Result, State};

use super::{Projector, check_channels, check_data, check_maps};

/// `out[t, f] = Σ matrix[t, p] sky[f, p]`, with one matrix for all channels or one for each. It
/// reads no coordinates, and its pixels need not be HEALPix pixels.
#[derive(Module, Debug)]
pub struct MatrixProjector {
    /// The matrices, one above the other.
    matrix: Parameter,
    count: usize,
}

impl MatrixProjector {
    /// From one matrix, with a row for each sample and a column for each pixel.
    pub fn new(matrix: Array) -> Self {
        Self { matrix: matrix.into(), count: 1 }
    }

    /// From such a matrix for each channel. The parameter `matrix` holds them one above the other.
    pub fn per_channel(matrices: &[Array]) -> Result<Self> {
        let Some([samples, pixels]) = matrices.first().map(Array::shape) else {
            return Err(Error::shape("the list of matrices", "empty", "one for each channel"));
        };
        if let Some(odd) = matrices.iter().position(|matrix| matrix.shape() != [samples, pixels]) {
            let [rows, columns] = matrices[odd].shape();
            let expected = format!("{samples} x {pixels}, as the first is");
            return Err(Error::shape(
                format!("matrix {odd}"),
                format!("{rows} x {columns}"),
                expected,
            ));
        }
        let values = matrices.iter().flat_map(Array::values).copied().collect();
        let matrix = Array::new([matrices.len() * samples, pixels], values)?.into();
        Ok(Self { matrix, count: matrices.len() })
    }

    fn on(&self, state: &State) -> Result<Tensor<2>> {
        let (matrix, [samples, channels]) = (self.matrix.field(), state.grid().shape());
        check_channels("the matrix", self.count, channels)?;
        let [rows, pixels] = matrix.shape();
        if rows != self.count * samples || pixels == 0 {
            let found = format!("{} x {pixels}", rows / self.count);
            let expected = format!("a row of pixels for each of the {samples} samples");
            return Err(Error::shape("the matrix", found, expected));
        }
        Ok(matrix.to_device(state.device()).tensor())
    }
}

impl Projector for MatrixProjector {
    fn pixels(&self) -> usize {
        self.matrix.field().shape()[1]
    }

    fn forward(&self, maps: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        let (matrices, shape) = (self.on(state)?, state.grid().shape());
        check_maps(&maps, shape[1], self.pixels())?;
        Ok(multiply(matrices, self.count, maps).transpose().expand(shape))
    }

    fn adjoint(&self, data: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        check_data(&data, state)?;
        Ok(multiply_transposed(self.on(state)?, self.count, data.transpose()))
    }
}

/// Each of `count` stacked matrices times its row of `x`, in rows. One matrix or one row serves all.
pub(super) fn multiply(matrices: Tensor<2>, count: usize, x: Tensor<2>) -> Tensor<2> {
    let ([rows, width], len) = (x.dims(), matrices.dims()[0] / count);
    match (count, rows) {
        (1, _) => x.matmul(matrices.transpose()),
        (_, 1) => matrices.matmul(x.transpose()).reshape([count, len]),
        _ => (matrices.reshape([count, len, width]) * x.reshape([count, 1, width]))
            .sum_dim(2)
            .reshape([count, len]),
    }
}

/// The same with each matrix transposed.
pub(super) fn multiply_transposed(matrices: Tensor<2>, count: usize, y: Tensor<2>) -> Tensor<2> {
    let ([rows, len], width) = (y.dims(), matrices.dims()[1]);
    if count == 1 {
        return y.matmul(matrices);
    }
    (matrices.reshape([count, len, width]) * y.reshape([rows, len, 1]))
        .sum_dim(1)
        .reshape([count, width])
}
