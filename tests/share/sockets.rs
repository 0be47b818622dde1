//! A receiver gives errors for whatever a sender gets wrong, and leaks nothing.

use std::{
    fs::File,
    io::{IoSlice, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags,
    SocketType,
};
use stowage::{
    ErrorKind::{Busy, DescriptorLimit, Disconnected, InvalidData, PermissionDenied, Unsupported},
    share::{Channel, Span},
    tensor::Dtype,
};

use crate::{common, describe, kind};

fn pair() -> (UnixStream, Channel<UnixStream>) {
    let (sender, receiver) = UnixStream::pair().unwrap();
    (sender, Channel::new(receiver))
}

/// The message for a span, spelled out from the manual.
fn span_message(offset: u64, len: u64) -> Vec<u8> {
    let mut bytes = [*b"STOW\x01\x01\0\0", offset.to_le_bytes(), len.to_le_bytes()].concat();
    bytes.resize(216, 0);
    bytes
}

fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); 1024];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
    let sent = net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty());
    assert_eq!(sent, Ok(bytes.len()));
}

fn hundred_bytes() -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(100).unwrap();
    file
}

#[test]
fn queued_messages_arrive_in_order_with_their_own_descriptors() {
    for socket_type in [SocketType::STREAM, SocketType::SEQPACKET] {
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, socket_type, SocketFlags::CLOEXEC, None).unwrap();
        net::sockopt::set_socket_passcred(&theirs, true).unwrap();
        let (mut sender, mut receiver) = (Channel::new(ours), Channel::new(theirs));
        for round in 0..3 {
            let span = Span::new(hundred_bytes(), 10 + u64::from(round), 1).unwrap();
            span.write_at(0, &[round]).unwrap();
            sender.send(&describe(round.into(), Dtype::F16, &[2, 3])).unwrap();
            sender.send_span(&span).unwrap();
        }
        drop(sender);
        for round in 0..3 {
            assert_eq!(receiver.receive(), Ok(describe(round.into(), Dtype::F16, &[2, 3])));
            let (span, mut byte) = (receiver.receive_span().unwrap(), [9]);
            span.read_at(0, &mut byte).unwrap();
            assert_eq!(byte, [round]);
            // SAFETY: the call touches no memory.
            let flags = unsafe { libc::fcntl(span.as_fd().as_raw_fd(), libc::F_GETFD) };
            assert_eq!(flags, libc::FD_CLOEXEC);
        }
    }
}

#[test]
fn bad_messages_are_errors_that_leak_nothing_and_keep_the_channel_usable() {
    common::alone(|| {
        let (sender, mut receiver) = pair();
        let (file, device) = (hundred_bytes(), File::open("/dev/zero").unwrap());
        let (fd, tensor) = (file.as_fd(), describe(0, Dtype::U8, &[4]).encode().to_vec());
        let before = common::descriptors();
        let bad_spans = [
            (span_message(0, 100), vec![], InvalidData),
            (span_message(0, 100), vec![fd; 2], InvalidData),
            (span_message(0, 100), vec![fd; 200], InvalidData),
            (span_message(1, 100), vec![fd], InvalidData),
            (span_message(0, 1 << 32), vec![fd], InvalidData),
            (span_message(u64::MAX, 2), vec![fd], InvalidData),
            (span_message(0, 100), vec![device.as_fd()], InvalidData),
            (span_message(0, 0), vec![sender.as_fd()], Unsupported),
            (vec![0xff; 216], vec![fd], InvalidData),
            (tensor.clone(), vec![fd], InvalidData),
        ];
        for (case, (bytes, fds, expected)) in bad_spans.into_iter().enumerate() {
            send(&sender, &bytes, &fds);
            assert_eq!(kind(receiver.receive_span()), expected, "case {case}");
            assert_eq!(common::descriptors(), before, "case {case}");
        }
        for bytes in [&tensor, &span_message(0, 100)] {
            send(&sender, bytes, &[fd]);
            assert_eq!(kind(receiver.receive()), InvalidData);
        }
        // One descriptor with each half is one too many as well.
        span_message(0, 100).chunks(108).for_each(|half| send(&sender, half, &[fd]));
        assert_eq!(kind(receiver.receive_span()), InvalidData);

        send(&sender, &span_message(0, 100), &[fd]);
        assert_eq!(receiver.receive_span().unwrap().len(), 100);
        assert_eq!(common::descriptors(), before);
    });
}

#[test]
fn a_closed_socket_is_an_error_not_a_signal() {
    common::alone(|| {
        // SAFETY: the default action needs no handler. Rust's runtime ignores the signal otherwise.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (sender, mut receiver) = pair();
        send(&sender, &span_message(0, 100)[..50], &[hundred_bytes().as_fd()]);
        drop(sender);
        let before = common::descriptors();
        assert_eq!(kind(receiver.receive_span()), Disconnected);
        assert_eq!(kind(receiver.receive()), Disconnected);
        assert_eq!(kind(receiver.send(&describe(0, Dtype::U8, &[]))), Disconnected);
        assert_eq!(common::descriptors(), before);
    });
}

#[test]
fn a_receiver_without_a_free_descriptor_is_told_so() {
    common::alone(|| {
        let (sender, mut receiver) = pair();
        send(&sender, &span_message(0, 100), &[hundred_bytes().as_fd()]);
        common::set_limit(libc::RLIMIT_NOFILE, 0);
        assert_eq!(kind(receiver.receive_span()), DescriptorLimit);
    });
}

#[test]
fn a_descriptor_that_is_dropped_for_another_reason_is_not_blamed_on_the_limit() {
    let flags = SocketFlags::CLOEXEC;
    let (sender, receiver) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
    // These two crowd the descriptor out, which the kernel reports just as a policy's refusal.
    for option in [libc::SO_PASSCRED, libc::SO_TIMESTAMP] {
        let (fd, on) = (receiver.as_raw_fd(), 1_i32);
        // SAFETY: the call reads the four bytes of `on`.
        let set =
            unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, option, (&raw const on).cast(), 4) };
        assert_eq!(set, 0);
    }
    send(&sender, &span_message(0, 100), &[hundred_bytes().as_fd()]);
    let error = Channel::new(receiver).receive_span().unwrap_err();
    assert_eq!(error.kind(), PermissionDenied);
    assert!(error.to_string().contains("security policy"), "{error}");
}

#[test]
fn half_a_message_waits_in_a_channel_that_does_not_block() {
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    receiver.set_nonblocking(true).unwrap();
    let (mut receiver, bytes) = (Channel::new(&receiver), span_message(5, 95));
    send(&sender, &bytes[..9], &[hundred_bytes().as_fd()]);
    assert_eq!(kind(receiver.receive_span()), Busy);
    sender.write_all(&bytes[9..]).unwrap();
    let span = receiver.receive_span().unwrap();
    assert_eq!((span.offset(), span.len()), (5, 95));
}

#[test]
fn packets_of_another_length_are_refused() {
    let flags = SocketFlags::CLOEXEC;
    let (sender, receiver) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
    let (mut receiver, description) = (Channel::new(receiver), describe(0, Dtype::U8, &[4]));
    let long = [&description.encode()[..], &[0]].concat();
    for len in [215, 217, 216] {
        send(&sender, &long[..len], &[]);
    }
    assert_eq!([(); 2].map(|()| kind(receiver.receive())), [InvalidData; 2]);
    assert_eq!(receiver.receive(), Ok(description));
}
