//! Host operations in a program: computed at once if they are constant, and written out for a GPU.

use super::{Host, Operand};
use crate::array::{Array, Shape, size};
use crate::program::{Builder, Id, Node, Op, Program};
use crate::{Error, cpu, trace};

impl Builder {
    /// Adds a host operation, or its result if that is known now. No runner then has to repeat it.
    pub fn host(&mut self, op: Host, args: &[Id], shape: Shape) -> Id {
        if args.iter().any(|&arg| self.varies[arg]) {
            return self.raw(Op::Host(op), args, shape);
        }
        let node = Node { op: Op::Host(op.clone()), args: args.to_vec(), shape };
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        let arrays: Vec<_> = args.iter().map(|&arg| self.evaluate(arg)).collect();
        let operands: Vec<_> =
            arrays.iter().map(|x| Operand { values: x.values(), shape: x.shape() }).collect();
        let mut out = cpu::zeros(size(shape));
        op.0.run(&operands, &mut out);
        let id = self.constant(&Array::row(out).reshaped(shape));
        self.known.insert(node, id);
        id
    }

    /// The values of a node that depends on no input.
    fn evaluate(&self, id: Id) -> Array {
        if let Op::Constant(array) = &self.nodes[id].op {
            return array.0.clone();
        }
        cpu::evaluate(&self.nodes[..=id], &[id]).remove(0)
    }

    /// Copies `program` in, with tensor code in place of its host operations.
    fn write_out(
        &mut self,
        program: &Program,
        input: &dyn Fn(&mut Self, usize, Shape) -> Id,
    ) -> Result<Vec<Id>, Error> {
        let mut ids: Vec<Id> = Vec::new();
        for node in &program.nodes {
            let args: Vec<Id> = node.args.iter().map(|&arg| ids[arg]).collect();
            ids.push(match &node.op {
                Op::Input(index) => input(self, *index, node.shape),
                Op::Host(op) if args.iter().any(|&arg| self.varies[arg]) => {
                    let shapes: Vec<_> = args.iter().map(|&arg| self.shape(arg)).collect();
                    let code = trace::trace(&shapes, |inputs, _| {
                        op.0.written_out(inputs).map(|out| vec![out.reshape(node.shape)])
                    })?;
                    self.write_out(&code, &|_, index, _| args[index])?[0]
                }
                op => self.push(op.clone(), &args, node.shape),
            });
        }
        Ok(program.outputs.iter().map(|&id| ids[id]).collect())
    }
}

impl Program {
    /// The same program with no host operation, if it has any.
    pub fn in_tensor_code(&self) -> Result<Option<Self>, Error> {
        if !self.nodes.iter().any(|node| matches!(node.op, Op::Host(_))) {
            return Ok(None);
        }
        let mut b = Builder::default();
        let outputs = b.write_out(self, &Builder::input)?;
        Ok(Some(b.finish(&outputs)))
    }
}
