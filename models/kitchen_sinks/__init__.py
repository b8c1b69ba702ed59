"""Extended and unscented kitchen sinks."""
