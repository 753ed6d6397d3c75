//! Two changes to the SPIR-V that CubeCL 0.11 writes.
//!
//! Unless told otherwise, a Vulkan driver may reorder arithmetic and assume that nothing is NaN or
//! infinite. CubeCL has no way to tell it, so the declarations that do are added here. And CubeCL
//! declares shared memory as a pointer to a pointer, which is invalid and crashes drivers.

const HEADER: usize = 5;

// The numbers are those of the SPIR-V specification.
const EXECUTION_MODE: u32 = 16;
const CAPABILITY: u32 = 17;
const TYPE_POINTER: u32 = 32;
const VARIABLE: u32 = 59;
const DECORATE: u32 = 71;
/// `OpExtInst`, which holds `fma`; then `OpFNegate`, `OpFAdd`, `OpFSub`, `OpFMul` and `OpFDiv`.
const ARITHMETIC: [u32; 6] = [12, 127, 129, 131, 133, 136];
const NO_CONTRACTION: u32 = 42;
/// `SignedZeroInfNanPreserve`, as a capability and as a mode.
const PRESERVE: [u32; 2] = [4466, 4461];

pub(super) fn amended(module: &[u32]) -> Vec<u32> {
    let instructions = || {
        let mut rest = &module[HEADER..];
        std::iter::from_fn(move || {
            let words = rest.split_off(..(rest.first()? >> 16) as usize)?;
            Some((words[0] & 0xffff, words))
        })
    };
    let pointers: Vec<_> = instructions().filter(|&(opcode, _)| opcode == TYPE_POINTER).collect();
    let pointee = |id| pointers.iter().find(|(_, words)| words[1] == id).map(|(_, words)| words[3]);
    let doubled = |id| pointee(id).filter(|&inner| pointee(inner).is_some());
    let mut arithmetic = instructions().filter(|(opcode, _)| ARITHMETIC.contains(opcode));
    let mut words = [&module[..HEADER], &[2 << 16 | CAPABILITY, PRESERVE[0]]].concat();
    for (opcode, instruction) in instructions() {
        let start = words.len();
        words.extend(instruction);
        match opcode {
            EXECUTION_MODE => {
                words.extend([4 << 16 | EXECUTION_MODE, instruction[1], PRESERVE[1], 64])
            }
            // All of them follow the first decoration.
            DECORATE => words.extend(
                arithmetic
                    .by_ref()
                    .flat_map(|(_, sum)| [3 << 16 | DECORATE, sum[2], NO_CONTRACTION]),
            ),
            VARIABLE => words[start + 1] = doubled(instruction[1]).unwrap_or(instruction[1]),
            _ => {}
        }
    }
    words
}
