from edgemapo.edge_client.service.kit import CREDENTIAL_FILE, OPTIONS_FILE, Options


def enrolled_kit(fleet, name, folder, data, **options):
    """The two files of a kit that the client reads."""
    fleet.enrol(credential := fleet.credential(name))
    kit = folder / f"kit-{name}"
    kit.mkdir(exist_ok=True)
    (kit / CREDENTIAL_FILE).write_text(credential.to_json())
    (kit / OPTIONS_FILE).write_text(Options(data=str(data), **options).to_json())
    return kit


def kit_client(kit, *options):
    return ["client", "--kit", kit, "--state", kit / "state", *options]
