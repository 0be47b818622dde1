//! The side that owns the memory.

use std::{
    ffi::OsStr,
    ops::Add,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{self, Command},
    sync::atomic::Ordering::SeqCst,
};

use stowage::{
    Arena,
    backends::Shm,
    share::{Channel, Loan, Namespace, Registry, SharedStore},
    tensor::{Dtype, Element, Shape, Tensor},
};

use crate::Result;

const NAME: &str = "model/layer.0/weight";

pub fn run(interpreter: &OsStr) -> Result<()> {
    let job = format!("python-example-{}", process::id());
    let (namespace, registry) = (Namespace::new(&job)?, Registry::new());
    // SAFETY: this process uses only atomics on the variable, and the client does not resize it.
    let variable = unsafe { registry.get_or_allocate_in(&namespace, NAME, 100) }?;
    variable.as_atomics().iter().for_each(|byte| byte.store(21, SeqCst));

    let (ours, theirs) = UnixStream::pair()?;
    let mut client = Command::new(interpreter)
        .args(["-c", include_str!("client.py"), &job, NAME])
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    let (arena, mut channel) = (Arena::new(Shm::new(64 << 20)?)?, Channel::new(ours));
    // SAFETY: the arena holds only plain data, and the client writes only what is lent to it.
    channel.send_span(&unsafe { arena.store().export() }?)?;

    let padded = Shape::new(Dtype::F32, &[1, 3, 250, 250])?.with_row_align(32)?;
    double::<f32>(&arena, &mut channel, padded)?;
    double::<u8>(&arena, &mut channel, Shape::new(Dtype::U8, &[1080, 1920, 3])?)?;
    double::<i16>(
        &arena,
        &mut channel,
        Shape::new(Dtype::I16, &[2; 12])?.with_pitch_align(5, 512)?,
    )?;
    double::<f64>(&arena, &mut channel, Shape::new(Dtype::F64, &[])?)?;
    double::<i64>(&arena, &mut channel, Shape::new(Dtype::I64, &[4, 0])?)?;
    drop(channel);

    if !client.wait()?.success() || variable.as_atomics().iter().any(|it| it.load(SeqCst) != 42) {
        return Err("the client did not double the named variable".into());
    }
    // SAFETY: the descriptor is not used. That it opens shows that Python left the name alone.
    unsafe { namespace.open(NAME) }?;
    println!("doubled in place: the variable {NAME}");
    Ok(())
}

/// Has the client double a tensor. Its padding must stay as it is.
fn double<T: Element + From<u8> + Add<Output = T> + PartialEq>(
    arena: &Arena<Shm>,
    channel: &mut Channel<UnixStream>,
    shape: Shape,
) -> Result<()> {
    let [mut tensor, mut expected] =
        [Tensor::with_shape_in(shape, arena)?, Tensor::with_shape_in(shape, arena)?];
    let values: Vec<T> = (1..=101).cycle().take(shape.len()).map(T::from).collect();
    tensor.as_mut_slice().fill(T::from(7));
    tensor.copy_in(&values)?;
    expected.as_mut_slice().copy_from_slice(tensor.as_slice());
    expected.rows_mut().flatten().for_each(|value| *value = *value + *value);

    let loan = Loan::new(tensor);
    channel.send(&loan.description())?;
    channel.receive()?;
    if loan.reclaim().as_slice() != expected.as_slice() {
        return Err(format!("the client did not double {shape:?}").into());
    }
    println!("doubled in place: {shape:?}");
    Ok(())
}
