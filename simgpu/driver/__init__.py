"""A simulated OpenCL implementation: its objects, their reference counts, queries, rules and codes.

It is written against the core's command stream, and knows nothing of who calls it. The two faces in
`simgpu.compat` only convert arguments and results: one stands in for PyOpenCL's extension module,
and the other is an installable client driver with the C API.

A call that breaks a rule which drivers enforce raises a `Refusal` with OpenCL's code, and has no
effect. A breach that drivers let pass is a finding.

Each context has a `Machine`, and all its state changes under the lock of that machine's stream.
Reference counts have one lock for the process, under which nothing else is called.
"""
