"""PyTorch, on the card or in a rehearsal on the CPU. Only this file tells the two apart."""

import time
from collections.abc import Callable
from pathlib import Path

from ..context import Context, NotRun
from ..shapes import ROUNDS

try:
    import torch
except ModuleNotFoundError as error:
    raise NotRun(f"this Python has no {error.name}") from error

__all__ = ["Device", "torch"]

Work = Callable[[], object]


class Device:
    def __init__(self, context: Context) -> None:
        self.is_gpu = not context.is_stand_in
        self.name = "cuda" if self.is_gpu else "cpu"
        if self.is_gpu and not torch.cuda.is_available():
            raise NotRun(f"PyTorch {torch.__version__} sees no GPU")
        torch.set_grad_enabled(False)
        torch.manual_seed(1)
        print(f"PyTorch {torch.__version__} on {self.name}")

    def random(self, *shape: int) -> torch.Tensor:
        """In BF16. Zeros would run faster than any model does."""
        return torch.randn(shape, dtype=torch.bfloat16, device=self.name)

    def load(self, folder: Path) -> torch.nn.Module:
        """In BF16."""
        try:
            import transformers
        except ModuleNotFoundError as error:
            raise NotRun(f"this Python has no {error.name}") from error
        print(f"transformers {transformers.__version__}")
        transformers.logging.disable_progress_bar()
        model, loading = transformers.LlamaForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, local_files_only=True, output_loading_info=True
        )
        # It would fill in a missing tensor at random.
        assert not loading["missing_keys"], loading
        return model.to(self.name).eval()

    def time(self, work: Work, repeats: int = 1) -> list[float]:
        """The seconds that it takes once, in each round."""
        seconds = []
        for _ in range(1 + ROUNDS):
            self.wait()
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            self.wait()
            seconds.append((time.perf_counter() - start) / repeats)
        return seconds[1:]

    def wait(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def captured(self, work: Work) -> Work:
        """The same work as one CUDA graph. It is done once first, which capture needs."""
        if not self.is_gpu:
            work()
            return work
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.wait()
        with torch.cuda.stream(stream):
            work()
        self.wait()
        with torch.cuda.graph(graph, stream=stream):
            work()
        replay: Work = graph.replay
        return replay
