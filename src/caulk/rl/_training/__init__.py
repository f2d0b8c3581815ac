"""The parts around a training loop: the collector, the recorder, the logger and the normalizer."""
