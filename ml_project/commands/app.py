from contextlib import suppress


def app(model_uri: str, /, *, port: int = 7860, device: str = "") -> None:
    """Open a web page on this machine, on which anyone can try a model on their scans.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    port
        7860 by default.
    device
        cpu, cuda, cuda:1 or mps; BUS_DEVICE, or else a GPU if there is one, by default.
    """
    from bus_core.encoders.device import use_device
    from bus_core.model.predictor import load_model
    from bus_core.utils.ports import listen
    from ml_project.app.server import serve

    use_device(device)
    model = load_model(model_uri)
    with listen(port) as listener:
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]} in a browser. Ctrl-C stops the app.", flush=True)
        with suppress(KeyboardInterrupt):
            serve(model, listener)
