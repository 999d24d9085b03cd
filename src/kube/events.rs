//! Events on a Node.
