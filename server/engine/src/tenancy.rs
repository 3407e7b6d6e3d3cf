//! Whose a request is. The engine knows tenants only by number.

/// Tenants share slots, steps and KV blocks fairly, and see nothing of each other's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub u64);

/// Divides a tenant's cache: its requests share prefixes only under equal salts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheSalt(pub [u8; 32]);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tenancy {
    pub id: TenantId,
    /// The request waits while this many of the tenant's sequences run.
    pub max_running: Option<usize>,
}

impl Tenancy {
    pub fn new(id: TenantId) -> Self {
        Self { id, max_running: None }
    }
}

/// What one tenant has in the engine now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TenantLoad {
    pub running: usize,
    pub waiting: usize,
    /// A block counts once for each running sequence that reads it.
    pub kv_blocks: usize,
}
