//! The scales of a model's `LoRA` adapters.

use std::sync::{Arc, PoisonError, RwLock};

use penstock_backend::AdapterScales;
use penstock_policy::AdapterUse;

use crate::RequestError;

/// One scale for each adapter, for the requests that list none. A request keeps those that it was
/// submitted under.
#[derive(Debug, Clone)]
pub struct Adapters(Arc<RwLock<Vec<f32>>>);

impl Adapters {
    /// All start at 1.
    pub fn new(count: usize) -> Self {
        Self(Arc::new(RwLock::new(vec![1.0; count])))
    }

    pub fn scales(&self) -> Vec<f32> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Those that are not listed get 0.
    pub fn set(&self, uses: &[AdapterUse]) -> Result<(), RequestError> {
        let scales = self.listed(uses)?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = scales;
        Ok(())
    }

    /// Refuses a list that names an adapter which is not loaded.
    pub fn check(&self, uses: &[AdapterUse]) -> Result<(), RequestError> {
        self.listed(uses).map(drop)
    }

    /// The scales that a request gets which lists `uses`.
    pub fn scales_of(&self, uses: &[AdapterUse]) -> Result<Vec<f32>, RequestError> {
        if uses.is_empty() { Ok(self.scales()) } else { self.listed(uses) }
    }

    pub(crate) fn of_request(&self, uses: &[AdapterUse]) -> Result<AdapterScales, RequestError> {
        Ok(AdapterScales::new(&self.scales_of(uses)?))
    }

    fn listed(&self, uses: &[AdapterUse]) -> Result<Vec<f32>, RequestError> {
        let loaded = self.scales().len();
        let mut scales = vec![0.0; loaded];
        for &AdapterUse { id, scale } in uses {
            *scales.get_mut(id).ok_or(RequestError::NoSuchAdapter { id, loaded })? = scale;
        }
        Ok(scales)
    }
}
