//! The encoder's operations in each instruction set, against their scalar twin.

use penstock_backend::KvType;
use penstock_cpu::Isa;

use crate::encoder_twin::{cases, encoder, varied_encoder};
use crate::fixtures::{DTYPES, assert_same_bits, batch, load, run};
use crate::twin::product;

#[test]
fn an_encoder_equals_its_twin_in_any_company() {
    // Heads narrower and wider than a panel.
    let plain = DTYPES.into_iter().map(|dtype| encoder(dtype, [4, 2]));
    for graph in plain.chain([varied_encoder()]) {
        let (chunks, expected) = cases(product, &graph);
        for (isa, threads) in Isa::available().zip([1, 2].into_iter().cycle()) {
            let (mut backend, case) = (load(&graph, KvType::F16, isa, threads), format!("{isa}"));
            assert_same_bits(&run(&mut backend, batch(chunks.clone())), &expected, &case);
            let alone = chunks.iter().flat_map(|one| run(&mut backend, batch([one.clone()])));
            assert_same_bits(&alone.collect::<Vec<_>>(), &expected, &case);
        }
    }
}
