"""Every use of a private method of transformers' `Trainer`.

None of the five has a public hook. tests/trainers/test_trainer_overrides.py fails if transformers
changes a signature, or if a trainer overrides a private method outside this module.
"""

from pathlib import Path
from typing import Any

from transformers import Trainer

from adapters.model import VisionLanguageModel
from trainers.checkpoints import STATE_FILE, translate_checkpoint_errors
from trainers.policy import restore_policy, save_policy
from trainers.sharding import gather_trained_weights


class CheckpointingTrainer(Trainer):  # type: ignore[misc]
    """A `Trainer` whose checkpoints are written and loaded completely, or fail with an error."""

    vlm: VisionLanguageModel

    def save_checkpoint(self) -> None:
        """Write a checkpoint now. Through its public API, `Trainer` saves only as a step ends."""
        self._save_checkpoint(self.model_wrapped, None)
        self.callback_handler.on_save(self.args, self.state, self.control)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Write the policy, and never upload it.

        Under FSDP, `Trainer` would gather the frozen base weights of an adapter too, and would
        write nothing unless the accelerate config has `FULL_STATE_DICT`.
        """
        if self.is_fsdp_enabled:
            self._save(output_dir, gather_trained_weights(self.model))
        else:
            super().save_model(output_dir, _internal_call=True)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Write a checkpoint, and report a failure with its path. No callback surrounds a save."""
        checkpoint = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        with translate_checkpoint_errors("write", checkpoint):
            if self.args.should_save:  # Invalidate an older checkpoint before overwriting it.
                (checkpoint / STATE_FILE).unlink(missing_ok=True)
            super()._save_checkpoint(model, trial)
        self.accelerator.wait_for_everyone()

    def _save_rng_state(self, output_dir: str) -> None:
        """Wait for all ranks' files before rank 0 writes `STATE_FILE`, which marks completion."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Write the policy, without the reference adapter that `Trainer` would save too.

        Doing so in the public `save_model` would mean reimplementing how it gathers `state_dict`
        under DeepSpeed.
        """
        if self.args.should_save:
            directory = Path(output_dir or self.args.output_dir)
            with translate_checkpoint_errors("write", directory):
                save_policy(self.vlm, directory, state_dict)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Load every weight or raise.

        `Trainer` skips weights that were saved under their legacy names, which for LLaVA and
        Qwen2-VL is all of them.
        """
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            restore_policy(self.vlm, resume_from_checkpoint)

    def _load_best_model(self) -> None:
        """Load every weight of the best checkpoint or raise. See `_load_from_checkpoint`."""
        with translate_checkpoint_errors("load", self.state.best_model_checkpoint):
            if self.is_fsdp_enabled or self.is_deepspeed_enabled:
                super()._load_best_model()
            else:
                restore_policy(self.vlm, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()  # Rank 0 may delete checkpoints next.
