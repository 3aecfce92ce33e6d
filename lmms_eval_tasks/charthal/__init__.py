"""ChartHal: false premises about charts."""
