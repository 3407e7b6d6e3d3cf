//! The launches that multiply by matrices.

use penstock_backend::Error;
use penstock_backend::tensor::QUANT_BLOCK;

use super::Stage;
use super::functions::{Change, Gate};
use super::operands::Source;
use crate::driver::Address;
use crate::kernels::Kernel;
use crate::multiplication::{Method, Multiplication, Operand, Pass, gate_of};
use crate::parameters::{
    CHUNK, Experts, FEW, Finish, MMA_ITEMS, MMA_ROWS, Narrow, NarrowToFit, Narrowed, PANEL,
    Product, Quantize, TARGETS, THREADS, TILE, TILE_THREADS, Target, TensorProduct, WARP,
};
use crate::tiles::{Shape, Tile, Tiling};
use crate::workspace::ROW_SCALES;

/// With more rows than this, a simple product is tiled. The bits are the same either way.
const MOST_UNTILED: usize = 24;

/// What to multiply, and what becomes of the sums.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub source: Source,
    /// As many as the source's rows, or a multiple where each row picks experts.
    pub items: usize,
    pub outs: &'a [Address],
    pub finish: Finish,
    pub item_scales: Address,
    pub scale: f32,
    pub routing: Option<Routing>,
    /// The form in which a gated output is wanted too.
    pub feeds: Option<Operand>,
    /// Whether each row is scaled to fit F16, in place of being held at its ends.
    pub may_overflow: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Routing {
    pub experts: Experts,
    /// The tile that the groups were cut for.
    pub tile: Tile,
    pub groups: usize,
}

impl<'a> Task<'a> {
    pub fn new(source: Source, outs: &'a [Address], finish: Finish) -> Self {
        let items = source.rows;
        Self {
            source,
            items,
            outs,
            finish,
            item_scales: 0,
            scale: 0.0,
            routing: None,
            feeds: None,
            may_overflow: false,
        }
    }
}

impl Stage {
    pub(super) fn multiply(&mut self, product: &Multiplication, task: Task) -> Result<(), Error> {
        product.passes.iter().try_for_each(|pass| self.run_pass(pass, task, None))
    }

    /// Makes `out`, the task's one output, of a gate and an up matrix. If no one kernel does all of
    /// that, the up matrix's sums wait in the `spare` scratch buffer.
    pub(super) fn multiply_gated(
        &mut self,
        product: &Multiplication,
        task: Task,
        gate: Gate,
        out: Source,
        spare: usize,
    ) -> Result<(), Error> {
        if let Some(finish) = gate_of(gate.activation).filter(|_| product.is_gated()) {
            let task = Task { finish, ..task };
            return product.passes.iter().try_for_each(|pass| self.run_pass(pass, task, Some(out)));
        }
        let ups = self.scratch[spare].holding(4 * out.rows * out.columns);
        self.multiply(product, Task { outs: &[out.address, ups], ..task })?;
        self.activate(out, gate, ups)
    }

    fn run_pass(&mut self, pass: &Pass, task: Task, gated: Option<Source>) -> Result<(), Error> {
        if task.items == 0 {
            return Ok(());
        }
        let (mut task, base) =
            (Task { outs: &task.outs[pass.first_target..], ..task }, self.weights.address());
        let input = match pass.method.operand() {
            Some(form) if task.may_overflow && form.can_overflow() => {
                self.prepare_to_fit(pass, &mut task, form)?
            }
            Some(form) => self.prepare(task.source, form)?,
            None => 0,
        };
        let narrowed = gated
            .map_or_else(Narrowed::default, |out| self.operands.feed(out, task.feeds).narrowed);
        let product = TensorProduct { input, narrowed, ..TensorProduct::default() };
        match pass.method {
            Method::Simple { table, .. } => self.launch_simple(pass, task, [base + table, input]),
            Method::Fragments { shape, arrays } => {
                let matrix = arrays.map(|offset| base + offset);
                self.launch_tensor(pass, task, shape, TensorProduct { matrix, ..product })
            }
            Method::ExpertFragments { shape, table } => self.launch_tensor(
                pass,
                task,
                shape,
                TensorProduct { experts: base + table, ..product },
            ),
        }
    }

    /// The address of `source` in that form.
    fn prepare(&mut self, source: Source, operand: Operand) -> Result<Address, Error> {
        if let Some(address) = self.operands.find(source, operand) {
            return Ok(address);
        }
        let (Source { address: input, rows, columns, .. }, feed) =
            (source, self.operands.feed(source, Some(operand)));
        if operand == Operand::Quantized {
            let units = rows * columns / QUANT_BLOCK;
            let quantize = Quantize { input, out: feed.quantized, units: units as i32 };
            self.launch(Kernel::Quantize, [units.div_ceil(WARP), 1, 1], WARP, quantize)?;
        } else {
            let narrow = Narrow { input, narrowed: feed.narrowed, width: columns as i32 };
            self.launch_rows(Kernel::Narrow, [rows, columns.next_multiple_of(CHUNK) / 2], narrow)?;
        }
        Ok(feed.address())
    }

    /// Likewise with each row scaled to fit. The task becomes one that scales the sums back.
    fn prepare_to_fit(
        &mut self,
        pass: &Pass,
        task: &mut Task,
        operand: Operand,
    ) -> Result<Address, Error> {
        let Source { address: input, rows, columns, .. } = task.source;
        let narrowed = self.operands.feed(task.source, Some(operand)).narrowed;
        self.operands.forget();
        let scales = self.scratch[ROW_SCALES].holding(4 * rows);
        let narrow =
            NarrowToFit { rows: Narrow { input, narrowed, width: columns as i32 }, scales };
        self.launch(Kernel::NarrowToFit, [rows, 1, 1], THREADS, narrow)?;
        if let Finish::Store = task.finish {
            for (&address, &columns) in task.outs.iter().zip(&pass.widths) {
                let out = Source { value: None, address, rows, columns };
                self.map(out, Change::ToZero, 0, [0.0; 2])?;
            }
        }
        (task.finish, task.item_scales, task.scale) = (Finish::AddScaled, scales, 1.0);
        Ok(narrowed.out)
    }

    fn launch_tensor(
        &self,
        pass: &Pass,
        task: Task,
        shape: Shape,
        product: TensorProduct,
    ) -> Result<(), Error> {
        let tuning = self.program.tuning;
        let tiling = match task.routing {
            Some(Routing { tile, groups, .. }) => Tiling { tile, groups, splits: 1 },
            None => tuning.tiling(shape, task.items),
        };
        let (mut targets, mut panels) =
            ([Target { first_panel: i32::MAX, ..Target::default() }; TARGETS], 0);
        for ((target, &out), &width) in targets.iter_mut().zip(task.outs).zip(&pass.widths) {
            *target = Target { out, first_panel: panels as i32, width: width as i32 };
            panels += width.div_ceil(MMA_ROWS);
        }
        let Experts { groups, members, .. } = task.routing.map(|it| it.experts).unwrap_or_default();
        let is_split = tiling.splits > 1;
        let product = TensorProduct {
            groups,
            members,
            targets,
            partials: if is_split { self.partials.holding(tiling.partial_bytes(shape)) } else { 0 },
            item_scales: task.item_scales,
            panels: shape.panels as i32,
            chunks: shape.chunks as i32,
            slice_chunks: shape.slice_chunks() as i32,
            items: task.items as i32,
            items_per_input: (task.items / task.source.rows) as i32,
            input_rows: task.source.rows as i32,
            group_count: tiling.groups as i32,
            finish: task.finish,
            scale: task.scale,
            ..product
        };
        self.launch_variant(
            &tiling.tile.variant(shape.encoding, tuning.traits, task.routing.is_some()),
            tiling.grid(shape, tuning.traits),
            tiling.threads(shape),
            product,
        )?;
        let columns = if is_split { task.items.div_ceil(MMA_ITEMS) } else { 0 };
        self.launch_rows(Kernel::JoinSlices, [columns, shape.panels * WARP], product)
    }

    fn launch_simple(
        &self,
        pass: &Pass,
        task: Task,
        [matrices, quantized]: [Address; 2],
    ) -> Result<(), Error> {
        let Experts { picks, members, counts, count, .. } =
            task.routing.map(|it| it.experts).unwrap_or_default();
        let product = Product {
            matrices,
            input: task.source.address,
            quantized,
            outs: std::array::from_fn(|target| task.outs[target.min(pass.widths.len() - 1)]),
            item_scales: task.item_scales,
            experts: picks,
            members,
            counts,
            items: task.items as i32,
            items_per_input: (task.items / task.source.rows) as i32,
            most_members: self.rows as i32,
            finish: task.finish,
            scale: task.scale,
        };
        let (outputs, targets) =
            (pass.widths.iter().copied().max().unwrap_or(0), pass.widths.len());
        if self.rows > MOST_UNTILED {
            let matrices = targets.max(count as usize);
            let grid = [self.rows.div_ceil(TILE), outputs.div_ceil(TILE), matrices];
            return self.launch(Kernel::MultiplyMany, grid, TILE_THREADS, product);
        }
        let is_one_each = task.items == 1 || task.routing.is_some();
        let (kernel, each) =
            if is_one_each { (Kernel::MultiplyOne, 1) } else { (Kernel::MultiplySeveral, FEW) };
        self.launch(
            kernel,
            [task.items.div_ceil(each), outputs.div_ceil(PANEL), targets],
            THREADS,
            product,
        )
    }
}
