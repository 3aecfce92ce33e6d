# A complete copy of the model on each GPU of one machine. Without a GPU, the ranks run on the CPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
main_process_ip: 127.0.0.1
