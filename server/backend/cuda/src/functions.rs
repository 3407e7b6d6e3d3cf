//! The kernels that one stage launches, all compiled and loaded at the start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use penstock_backend::Error;

use crate::compiler::image_for;
use crate::driver::{Context, Function, Module};
use crate::kernels::{COMMON_SOURCE, Kernel, Variant};
use crate::parallel::on_every_core;

pub struct Functions {
    common: Vec<Function>,
    specialized: BTreeMap<Variant, Function>,
    _modules: Vec<Module>,
}

impl Functions {
    pub fn load(
        context: &Arc<Context>,
        variants: BTreeSet<Variant>,
        overlaps: bool,
    ) -> Result<Self, Error> {
        let capability = context.traits()?.capability;
        let sources = variants.iter().map(|variant| (variant.kernel.source(), variant.options()));
        let sources: Vec<_> = [(COMMON_SOURCE, Vec::new())].into_iter().chain(sources).collect();
        let images =
            on_every_core(&sources, |(source, options)| image_for(capability, source, options))?;
        // SAFETY: NVRTC made them.
        let modules = images.iter().map(|image| unsafe { Module::load(context, image) });
        let modules = modules.collect::<Result<Vec<_>, _>>()?;

        let common = Kernel::ALL
            .iter()
            .map(|kernel| modules[0].function(kernel.name(), 0, overlaps && !kernel.needs_cache()));
        let specialized = variants.into_iter().zip(&modules[1..]).map(|(variant, module)| {
            let function =
                module.function(variant.kernel.name(), variant.shared_bytes, overlaps)?;
            // A warpgroup would wait for ever for registers that its block was not given.
            let (given, needed) = (module.registers(function)?, variant.least_registers);
            if given < needed {
                return Err(Error::Device(format!(
                    "NVRTC gave a kernel {given} registers, and it needs {needed}; use NVRTC 12.9 or 13.0, or --cuda-kernels simple"
                )));
            }
            Ok((variant, function))
        });
        Ok(Self {
            common: common.collect::<Result<_, _>>()?,
            specialized: specialized.collect::<Result<_, Error>>()?,
            _modules: modules,
        })
    }

    pub fn common(&self, kernel: Kernel) -> Function {
        self.common[kernel as usize]
    }

    pub fn specialized(&self, variant: &Variant) -> Function {
        self.specialized[variant]
    }
}
