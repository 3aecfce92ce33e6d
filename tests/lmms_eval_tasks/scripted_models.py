"""A backend that responds with the part of the question after "Say: "."""

from lmms_eval.api.model import lmms


class ScriptedBackend(lmms):
    def __init__(self, *, simple):
        super().__init__()
        self.is_simple = simple
        self.images = []
        self.token_limits = []
        self.call_count = 0

    def __repr__(self):
        return "scripted"  # the response cache's key

    def generate_until(self, requests):
        self.call_count += 1
        return [self._generate_response(*request.args) for request in requests]

    def _generate_response(self, text, first, second, doc_id, task, split):
        doc = self.task_dict[task][split][doc_id]
        if self.is_simple:
            settings, [image] = first, second(doc)
        else:
            image_part, text_part = first(doc)[-1]["content"]
            settings, image, text = second, image_part["url"], text_part["text"]
        assert "max_reasoning_tokens" not in settings or task == "stock"
        self.token_limits.append(settings["max_new_tokens"])
        self.images.append(image)
        return text.partition("Say: ")[2]

    def loglikelihood(self, requests):
        raise NotImplementedError

    def generate_until_multi_round(self, requests):
        raise NotImplementedError
