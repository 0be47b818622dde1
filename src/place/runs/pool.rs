//! The dense pool of 16-byte nodes that describe free runs and slabs, and the lists that link them.
//!
//! The first nodes are list heads, so unlinking needs no branch. Node 0 ends every list, and writes
//! to its `prev` are harmless. An all-zero pool is empty and valid.

use core::ops::{Index, IndexMut};

use bytemuck::Zeroable;

use crate::table::{Cutter, Table};

pub(crate) type NodeId = u32;

#[derive(Clone, Copy)]
pub(super) struct Node {
    /// The first unit.
    pub(super) start: u32,
    /// For a free run its length in units. For a slab one set bit for each free block.
    pub(super) free: u32,
    pub(super) prev: NodeId,
    pub(super) next: NodeId,
}

#[allow(unsafe_code, reason = "bytemuck's derive would bring in syn")]
// SAFETY: all fields are integers.
unsafe impl Zeroable for Node {}

pub(super) struct Pool {
    nodes: Table<Node>,
    /// Nodes from here on have never been used, so their pages are untouched.
    pub(super) used: NodeId,
    /// Recycled nodes, linked through `next`.
    pub(super) spare: NodeId,
}

impl Pool {
    pub(super) fn new(cutter: &mut Cutter, heads: NodeId, len: usize) -> Self {
        Self { nodes: cutter.cut(len), used: heads, spare: 0 }
    }

    /// Takes an unlinked node. The pool is sized so that this cannot fail.
    #[inline]
    pub(super) fn take(&mut self) -> NodeId {
        let id = self.spare;
        if id == 0 {
            self.used += 1;
            return self.used - 1;
        }
        self.spare = self[id].next;
        id
    }

    /// Recycles an unlinked node.
    #[inline]
    pub(super) fn recycle(&mut self, id: NodeId) {
        self[id].next = self.spare;
        self.spare = id;
    }

    /// Fills in node `id` and puts it first in the list of `head`.
    #[inline]
    pub(super) fn link(&mut self, head: NodeId, id: NodeId, start: u32, free: u32) {
        let next = core::mem::replace(&mut self[head].next, id);
        self[next].prev = id;
        self[id] = Node { start, free, prev: head, next };
    }

    /// Takes node `id` out of its list and returns it as it was.
    #[inline]
    pub(super) fn unlink(&mut self, id: NodeId) -> Node {
        let node = self[id];
        self[node.prev].next = node.next;
        self[node.next].prev = node.prev;
        node
    }

    /// The members of the list of `head`.
    #[inline]
    pub(super) fn list(&self, head: NodeId) -> impl Iterator<Item = NodeId> {
        let mut id = head;
        core::iter::from_fn(move || {
            id = self[id].next;
            (id != 0).then_some(id)
        })
    }
}

impl Index<NodeId> for Pool {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl IndexMut<NodeId> for Pool {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
