# DDP over machines that share the output directory. On each, give --num_machines, its own
# --machine_rank, and the --main_process_ip of machine 0. --num_processes counts all machines' GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
main_process_port: 29500
rdzv_backend: static
same_network: true
