"""`export`: a run's best kernels as a package, after one more check."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ..archive import Store
from ..export.writing import check_target, format_named, write
from .describe import BASELINE_NAMES
from .terminal import console, plain, print_json, say, stdout_to_stderr


def export(args: Namespace) -> int:
    check_target(folder := Path(args.to).expanduser(), args.name, args.overwrite)
    status = console(stderr=True).status("Loading PyTorch", refresh_per_second=2)
    with Store.open(Path(args.run)) as store, stdout_to_stderr(), status:
        from ..export.selection import CHECK_SECONDS, require_worthwhile, select

        (form := format_named(args.format)).require_fit(store.task)
        shipment = select(store, args.name, args.candidate, lambda text: status.update(plain(text)))
        if args.candidate is None:
            require_worthwhile(shipment, "--candidate {}")
        shipment = replace(shipment, any_size=shipment.any_size or args.any_size)
        write(shipment, folder, args.format, args.overwrite)
    served = {label: (kernel := shipment.kernel_for(label)) and kernel.candidate for label in shipment.workloads}
    if args.json:
        print_json(
            {
                "folder": str(folder),
                "speedup": shipment.speedup and {"compile": None} | shipment.speedup,
                "workloads": served,
                "caveats": shipment.caveats,
            }
        )
        return 0
    speedups = ", ".join(f"{value:.2f}x {BASELINE_NAMES[name]}" for name, value in (shipment.speedup or {}).items())
    say(f"Exported to {folder}: {speedups or 'unmeasured'}", "bold")
    for label, candidate in served.items():
        say(f"  {label}: {f'candidate {candidate}' if candidate else 'the reference, since no kernel is faster'}")
    if not shipment.any_size and args.format == "package":
        say(f"  Other sizes run the reference. With --any-size they run candidate {shipment.kernels[0].candidate}.")
    if any(each.seconds["kernel"] < 10 * CHECK_SECONDS for each in shipment.kernels[0].evaluation.timings):
        say("  The checks of each call add about 3 to 6 µs, which matters at these sizes and is not counted above.")
    for caveat in (*shipment.caveats, *shipment.kernels[0].evaluation.notes):
        say(caveat, "yellow")
    say("\n  ".join(["\nNext:", *form.next_steps(shipment, folder)]))
    return 0
