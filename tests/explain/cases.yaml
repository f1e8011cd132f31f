# Logs by their root cause. A case is a text, or a mapping with `log` and any of `culprits`,
# `victims`, `pid`, `host`, `findings` and `says` (words of the summary or the advice).
USER_EXCEPTION:
  - "ValueError: not enough memory in the replay buffer"
  - "KeyError: 'No space left on device'"
  - "AssertionError: NCCL hang: Watchdog caught collective operation timeout"
  - "ValueError: CUDA out of memory"
  - "RuntimeError: the cache is out of memory"
  - "RuntimeError: mat1 and mat2 shapes cannot be multiplied (64x784 and 512x10)"
  - "FileNotFoundError: [Errno 2] No such file or directory: 'Too many open files.txt'"
  - "Job failed: ValueError: the disk said No space left on device"
  - {log: "RuntimeError: CUDA error: device-side assert triggered", says: class label}
  - "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
  - "Indexing.cu:1292: indexSelectLargeIndex: block: [4,0,0], thread: [32,0,0] Assertion `srcIndex < srcSelectDimSize` failed."
  - "NVRM: Xid (PCI:0000:3b:00): 31, pid=4242, name=python, Ch 00000008, MMU Fault: ENGINE GRAPHICS"
  - "ray.exceptions.RayTaskError(ZeroDivisionError): ray::RayTrainWorker.execute() (pid=71, ip=10.0.0.2)"
  - log: |
      (RayTrainWorker pid=10) Setting up process group for: env:// [rank=0, world_size=3]
      (TorchTrainer pid=9) Started distributed worker processes:
      (TorchTrainer pid=9) - (node_id=ab12, ip=10.0.0.1, pid=10) world_rank=0, local_rank=0, node_rank=0
      (TorchTrainer pid=9) - (node_id=cd34, ip=10.0.0.2, pid=10) world_rank=1, local_rank=0, node_rank=1
      2024-05-01 10:00:00,123	ERROR tune_controller.py:1331 -- Trial task failed for trial TorchTrainer_00000
      Traceback (most recent call last):
        File "/env/site-packages/ray/_private/worker.py", line 866, in get_objects
          raise value.as_instanceof_cause()
      ray.exceptions.RayTaskError(KeyError): ray::_Inner.train() (pid=9, ip=10.0.0.1, repr=TorchTrainer)
        File "/env/site-packages/ray/train/_internal/utils.py", line 53, in check_for_failure
          ray.get(object_ref)
      ray.exceptions.RayTaskError(KeyError): ray::_RayTrainWorker__execute.get_next() (pid=10, ip=10.0.0.2)
        File "train.py", line 12, in loop
          batch["label"]
      KeyError: 'label'
      ray.train.base_trainer.TrainingFailedError: The Ray Train run failed.
    culprits: [1]
    pid: 10
    host: 10.0.0.2
    says: "train.py:12"
  - log: |
      ray.exceptions.RayTaskError(KeyError): ray::_Inner.train() (pid=9, ip=10.0.0.1, repr=TorchTrainer)
        File "/env/site-packages/ray/train/_internal/utils.py", line 53, in check_for_failure
          ray.get(object_ref)
      ray.exceptions.RayTaskError(KeyError): ray::_RayTrainWorker__execute.get_next() (pid=10, ip=10.0.0.2)
        File "train.py", line 12, in loop
          batch["label"]
      KeyError: 'label'

      The above exception was the direct cause of the following exception:

      Traceback (most recent call last):
        File "train.py", line 20, in <module>
          trainer.fit()
      ray.train.base_trainer.TrainingFailedError: The Ray Train run failed.
    pid: 10
    host: 10.0.0.2
    says: "train.py:12"
  - log: |
      [rank0]: Traceback (most recent call last):
      [rank2]: Traceback (most recent call last):
      [rank0]:   File "train.py", line 30, in main
      [rank2]:   File "train.py", line 21, in main
      [rank2]:     if "CUDA out of memory" in text:
      [rank0]:     loss.backward()
      [rank0]: RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4000
      [rank2]: data.BadShard: shard 7 is empty
      W0305 10:00:01.000000 77 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 81 closing signal SIGTERM
      E0305 10:00:02.000000 77 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 2 (pid: 82) of binary: python
      torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
      [1]:
        rank      : 1 (local_rank: 1)
        exitcode  : -15 (pid: 81)
        traceback : Signal 15 (SIGTERM) received by PID 81
      Root Cause (first observed failure):
      [0]:
        rank      : 2 (local_rank: 2)
        exitcode  : 1 (pid: 82)
    culprits: [2]
    victims: [0, 1]
    pid: 82
    says: "train.py:21"
  - log: |
      [rank1]: IndexError: index 9 is out of bounds for dimension 0 with size 4
      [rank0]:[E305 10:30:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)
      [rank0]: terminate called after throwing an instance of 'c10::DistBackendError'
    culprits: [1]
    victims: [0]
  - log: |
      Traceback (most recent call last):
        File "train.py", line 3, in <module>
          import apex
      ModuleNotFoundError: No module named 'apex'

      During handling of the above exception, another exception occurred:

      Traceback (most recent call last):
        File "train.py", line 5, in <module>
          optimiser = fallback
      NameError: name 'fallback' is not defined
    says: NameError
  - log: |
      (TrainController pid=5) [Rank 0,2 Error Snippet]:
      (TrainController pid=5) Traceback (most recent call last):
      (TrainController pid=5)   File "train.py", line 8, in loop
      (TrainController pid=5) ZeroDivisionError: division by zero
      (TrainController pid=5)
      (TrainController pid=5) [Rank 1 Error Snippet]:
      (TrainController pid=5) Traceback (most recent call last):
      (TrainController pid=5)   File "train.py", line 9, in loop
      (TrainController pid=5) RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:6837
    culprits: [0, 2]
    victims: [1]
  - "Parameter indices which did not receive grad for rank 0: 1 2 3"
  - "Parameters which did not receive grad for rank 1: fc.weight"
  - "This error indicates that your module has parameters that were not used in producing loss."
  - "ValueError: Too many open files"
  - "ValueError: Invalid device id"
  - "ImportError: old\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"train.py\", line 9, in load\nNameError: name 'fallback' is not defined"
OOM_KILLED:
  - {log: "Out of memory: Killed process 4121 (ray::RayTrainW) total-vm:9000kB, anon-rss:2097152kB, file-rss:0kB", pid: 4121, says: held 2 GiB}
  - "Out of memory: Kill process 1765 (python) score 911 or sacrifice child"
  - {log: "Memory cgroup out of memory: Killed process 77 (gcs_server) total-vm:1kB", says: head}
  - "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=a,mems_allowed=0,task=pt_data_worker,pid=912,uid=1000"
  - "python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999"
  - "    Last State:     Terminated\n      Reason:       OOMKilled\n      Exit Code:    137"
  - "raycluster-head-x7k2p   0/1     OOMKilled   0          12m"
  - '        "OOMKilled": true,'
  - '{"terminated":{"exitCode":137,"reason":"OOMKilled"}}'
  - "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0. Some of the step tasks have been OOM Killed."
  - "slurmstepd: error: Detected 2 oom-kill event(s) in step 12.batch cgroup."
  - "srun: error: node7: task 3: Out Of Memory"
  - "ray.service: A process of this unit has been killed by the OOM killer."
  - "Warning  Evicted  kubelet  The node was low on resource: memory."
  - "MemoryError"
  - "OSError: [Errno 12] Cannot allocate memory"
  - {log: "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array", says: 74.5 GiB}
  - "RuntimeError: [enforce fail at alloc_cpu.cpp:117] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 40000000000 bytes."
  - "terminate called after throwing an instance of 'std::bad_alloc'"
  - log: |
      - (ip=10.0.0.1, pid=40) world_rank=0, local_rank=0, node_rank=0
      - (ip=10.0.0.1, pid=41) world_rank=1, local_rank=1, node_rank=0
      (RayTrainWorker pid=40) RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.1]:1
      (raylet) A worker died or was killed while executing a task by an unexpected system error. Worker PID: 41
      Memory cgroup out of memory: Killed process 41 (ray::RayTrainWo) total-vm:1kB
    culprits: [1]
    victims: [0]
  - "Memory cgroup out of memory: Killed process 3293402 (ray::_RayTrainW"
  - "Memory cgroup out of memory: Killed process 3293402"
  - "Out of memory: Killed process 123, UID 1000, (python)."
  - "Out of memory and no killable processes..."
  - "Task in /kubepods/burstable/pod1 killed as a result of limit of /kubepods/burstable/pod1"
  - "OOMKilled"
  - "systemd-oomd killed 12 process(es) in this unit."
  - "=>> PBS: job killed: mem 123kb exceeded limit 100kb"
RAY_MEMORY_KILL:
  - "(raylet) [2024-01-01 10:00:00,000 E 1 1] (raylet) node_manager.cc:3007: 2 Workers (tasks / actors) killed due to memory pressure (OOM), 0 Workers crashed due to other reasons"
  - {log: "4 worker(s) were killed due to the node running low on memory. Memory on the node (IP: 10.0.0.1, ID: 6a) was 5.71GB used / 23.54GB limit (0.24)", says: 23.54GB, host: 10.0.0.1}
  - "ray._private.memory_monitor.RayOutOfMemoryError: More than 95% of the memory on node n1 is used (15.0 / 15.6 GB)."
  - "Ray killed 1 worker(s) based on the killing policy"
GPU_OUT_OF_MEMORY:
  - {log: "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has a total capacity of 79.15 GiB of which 1.20 GiB is free.", culprits: [3], says: 2.00 GiB with 1.20 GiB free of 79.15 GiB}
  - "torch.cuda.OutOfMemoryError: Allocation on device"
  - "OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB"
  - "RuntimeError: CUDA error: out of memory"
  - "RuntimeError: HIP out of memory. Tried to allocate 1.00 GiB"
  - "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
  - "RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58"
  - "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled cuda error\nncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure 2 'out of memory'"
  - "tensorflow.python.framework.errors_impl.ResourceExhaustedError: OOM when allocating tensor with shape[64,3]"
  - "Epoch 1:  50%|#####     | 5/10 [00:01<00:01]RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
  - |
    RuntimeError: Caught RuntimeError in replica 0 on device 0.
    Original Traceback (most recent call last):
      File "model.py", line 61, in forward
    RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB
  - "OutOfMemoryError: Allocation on device 0 would exceed allowed memory. (out of memory)"
  - "RuntimeError: cuda runtime error(2): out of memory at THCStorage.cu:58"
  - "THCudaCheck FAIL file=/pytorch/aten/src/THC/generic/THCStorage.cu line=58 error=2 : out of memory"
  - "RuntimeError: CUDA driver error: out of memory"
  - "RuntimeError: Triton Error [CUDA]: out of memory"
  - "RuntimeError: CUDA failed with error out of memory"
  - "cudaMalloc failed: out of memory"
  - "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
  - "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: rmm/mr/device/cuda_memory_resource.hpp:70: cudaErrorMemoryAllocation out of memory"
  - "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"
  - "Check failed: error == cudaSuccess (2 vs. 0)  out of memory"
  - "Tried to allocate 60.00 MiB (GPU 0; 11.17 GiB total capacity; 505.96 MiB already allocated; 12.50 MiB free"
SHM_EXHAUSTED:
  - "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).\nRuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly"
  - "RuntimeError: unable to write to file </torch_18_2506_0>: No space left on device (28)"
  - "RuntimeError: unable to write to file </torch_18_2506>"
  - "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>: No space left on device (28)"
  - "OSError: [Errno 28] No space left on device: '/dev/shm/cache'"
  - "n1:1:1 [0] misc/shmutils.cc:72 NCCL WARN Error: failed to extend /dev/shm/nccl-a1 to 9637892 bytes"
  - "n1:1:1 [0] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device"
  - "ncclSystemError: System call failed.\nLast error:\nError while creating shared memory segment /dev/shm/nccl-x (size 9637888)"
  - "ValueError: The configured object store size (20.0 GB) exceeds /dev/shm size (0.06 GB)."
  - "ray.exceptions.ObjectStoreFullError: Failed to put object 00ff in object store because it is full."
  - |
    Traceback (most recent call last):
      File "/usr/lib/python3.10/multiprocessing/synchronize.py", line 57, in __init__
        sl = self._semlock = _multiprocessing.SemLock(
    OSError: [Errno 28] No space left on device
  - "This might be caused by insufficient shared memory (shm)."
  - {log: "Bus error (core dumped)\nshm              64M   64M     0 100% /dev/shm", findings: [SHM_SMALL]}
  - {log: "RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly\nshm              64M   64M     0 100% /dev/shm", findings: [SHM_SMALL]}
DISK_FULL:
  - "OSError: [Errno 28] No space left on device: '/data/checkpoint.pt'"
  - "OSError: [Errno 122] Disk quota exceeded"
  - "ray.exceptions.OutOfDiskError: Local disk is full"
  - "cp: error writing 'model.bin': No space left on device"
  - "ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device"
  - "RuntimeError: [enforce fail at inline_container.cc:595] . unexpected pos 704 vs 598"
  - "RuntimeError: PytorchStreamWriter failed writing file data/2: file write failed"
  - 'safetensors_rust.SafetensorError: Error while serializing: IoError(Os { code: 28, kind: StorageFull, message: "No space left on device" })'
  - "The node was low on resource: ephemeral-storage."
  - |
    Traceback (most recent call last):
      File "/env/site-packages/ray/train/_internal/storage.py", line 110, in _pyarrow_fs_copy_files
    OSError: [Errno 28] Error writing bytes to file. Detail: [errno 28] No space left on device
LIMIT_REACHED:
  - "OSError: [Errno 24] Too many open files"
  - "RuntimeError: Too many open files. Communication with the workers is no longer possible."
  - "RuntimeError: unable to open shared memory object </torch_1_2> in read-write mode: Too many open files (24)"
  - "RuntimeError: can't start new thread"
  - "OpenBLAS blas_thread_init: pthread_create failed for thread 3 of 64: Resource temporarily unavailable"
  - "libgomp: Thread creation failed: Resource temporarily unavailable"
  - "bash: fork: retry: Resource temporarily unavailable"
  - "cgroup: fork rejected by pids controller in /kubepods/pod1"
  - "terminate called after throwing an instance of 'std::system_error'\n  what():  Resource temporarily unavailable"
  - "BlockingIOError: [Errno 11] Resource temporarily unavailable"
  - |
    Traceback (most recent call last):
      File "/usr/lib/python3.10/multiprocessing/popen_fork.py", line 66, in _launch
        self.pid = os.fork()
    BlockingIOError: [Errno 11] Resource temporarily unavailable
  - "RuntimeError: unable to open shared memory object </torch_1_2> in read-write mode"
  - "ValueError: filedescriptor out of range in select()"
  - "ValueError: too many fds"
  - "redis.exceptions.ResponseError: max number of clients reached"
  - "RuntimeError: Resource temporarily unavailable"
  - "bash: fork: retry: No child processes"
  - "E0101 thd.cc:157] Could not create grpc_sync_server worker-thread"
  - "worker_pool.cc:1: Failed to start worker with return value system:11: Resource temporarily unavailable"
  - "pyo3_runtime.PanicException: The global thread pool has not been initialized.: ThreadPoolBuildError { kind: IOError(Os { code: 11, kind: WouldBlock, message: \"Resource temporarily unavailable\" }) }"
  - "OMP: System error #11: Resource temporarily unavailable"
  - "OpenBLAS blas_thread_init: RLIMIT_NPROC 4096 current, 513046 max"
NATIVE_CRASH:
  - log: |
      (RayTrainWorker pid=31) Setting up process group for: env:// [rank=0, world_size=2]
      (raylet) A worker died or was killed while executing a task by an unexpected system error. Worker PID: 31
      (RayTrainWorker pid=31) *** SIGSEGV received at time=1700000000 on cpu 0 ***
      (RayTrainWorker pid=31) Fatal Python error: Segmentation fault
      (RayTrainWorker pid=31) Stack (most recent call first):
      (RayTrainWorker pid=31)   File "train.py", line 27 in train
    culprits: [0]
    pid: 31
  - "Segmentation fault (core dumped)"
  - "Segmentation fault"
  - "run.sh: line 4:  2211 Illegal instruction     python train.py"
  - "Bus error (core dumped)"
  - "Fatal Python error: Floating point exception"
  - {log: "python[2211]: segfault at 0 ip 00007f sp 00007ffc error 4 in libtorch_cpu.so", pid: 2211}
  - {log: "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGSEGV", culprits: [2]}
  - "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: -11) local_rank: 0 (pid: 5) of binary: python"
  - "RuntimeError: DataLoader worker (pid 9) is killed by signal: Segmentation fault."
  - "subprocess.CalledProcessError: Command '['python', 'a.py']' died with <Signals.SIGSEGV: 11>."
  - "free(): invalid pointer\nAborted (core dumped)"
  - "Fatal Python error: Aborted"
  - "[2024-05-29 22:51:15,987 C 4837 4890] core_worker.cc:248:  Check failed: it != refs_.end()"
  - "Windows fatal exception: access violation"
KILLED:
  - "Killed"
  - "run.sh: line 9: 31337 Killed                  python train.py"
  - "RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed."
  - "Job entrypoint command failed with exit code 137, last available logs (truncated to 20,000 chars):"
  - {log: "  rank      : 3 (local_rank: 3)\n  exitcode  : -9 (pid: 88)\n  traceback : Signal 9 (SIGKILL) received by PID 88", culprits: [3], pid: 88}
  - "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 1"
  - "WARNING:torch.distributed.elastic.agent.server.api:Received 15 death signal, shutting down workers"
  - "*** SIGTERM received at time=1700000000 on cpu 3 ***"
  - {log: "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2024-01-01T10:00:00 DUE TO TIME LIMIT ***", says: time limit}
  - "slurmstepd: error: *** STEP 12.0 ON n1 CANCELLED AT 2024-01-01T10:00:00 ***"
  - "[2024-01-01 10:00:00,000] [ERROR] [launch.py:321:sigkill_handler] ['python'] exits with return code = -9"
  - "KeyboardInterrupt"
  - log: |
      [Rank 1 Error Snippet]:
      A worker health check failed.
          hostname='gpu-02',
          pid=1967,
      The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR Worker exit detail: Worker exits unexpectedly by a signal. SystemExit is raised (sys.exit is called). Exit code: 1. The process receives a SIGTERM.
    culprits: [1]
    host: gpu-02
  - |
    Traceback (most recent call last):
      File "/usr/lib/python3.10/multiprocessing/connection.py", line 379, in _recv
    ConnectionResetError: [Errno 104] Connection reset by peer
    RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.
  - "SignalException"
  - "traceback : Signal 1 (SIGHUP) received by PID 123"
  - "failed (exitcode: -1) local_rank: 0 (pid: 1) of binary: python"
  - "traceback : Signal 2 (SIGINT) received by PID 123"
  - "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGHUP"
  - "WARNING:torch.distributed.elastic.multiprocessing.api:Sending process 4797 closing signal SIGHUP"
  - "RuntimeError: DataLoader worker (pid 13) is killed by signal: Hangup."
  - "[1]+  Hangup                  python train.py"
  - "srun: forcing job termination"
  - "Killed: 9"
  - "train.sh: 行 3: 123 已杀死               python train.py"
  - "lightning.pytorch.utilities.exceptions.SIGTERMException"
  - "[launch.py:1:sigkill_handler] Main process received SIGTERM, exiting"
PROCESS_EXITED:
  - "SystemExit: 3"
  - "RuntimeError: DataLoader worker (pid(s) 12, 13) exited unexpectedly"
  - "The actor is dead because its worker process has died. Worker exit type: INTENDED_USER_EXIT Worker exit detail: Worker exits with an exit code 3."
  - "srun: error: n1: task 0: Exited with exit code 2"
  - log: |
      [1]:
        rank      : 0 (local_rank: 0)
        exitcode  : 7 (pid: 80)
      [2]:
        rank      : 1 (local_rank: 1)
        exitcode  : -15 (pid: 81)
    culprits: [0]
    victims: [1]
GPU_FAULT:
  - {log: "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", says: Xid 79}
  - "NVRM: Xid (PCI:0000:3b:00): 48, pid=1, An uncorrectable double bit error (DBE) has been detected on GPU"
  - "NVRM: Xid (PCI:0000:3b:00): 119, pid=1, Timeout after 6s of waiting for RPC response from GPU0 GSP!"
  - "RuntimeError: CUDA error: uncorrectable ECC error encountered"
  - "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
  - "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"
  - "RuntimeError: CUDA error: unspecified launch failure"
  - "RuntimeError: CUDA error: an illegal memory access was encountered\nNVRM: Xid (PCI:0000:3b:00): 74, pid=1, NVLink: fatal error detected on link 2"
  - "NVRM: The NVIDIA probe routine failed for 1 device(s)."
  - "NVRM: GPU 0000:01:00.0: rm_init_adapter failed, device minor number 0"
  - "Unable to determine the device handle for gpu 0000:02:00.0: Unknown Error"
  - "NVRM: A GPU crash dump has been created. If possible, please run"
  - "nvidia 0000:01:00.0: Unable to change power state from D3cold to D0, device inaccessible"
  - "NVML_ERROR_GPU_IS_LOST"
  - "nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress: 0x0000c67d:0 2:0:4048:4040"
GPU_MISASSIGNED:
  - {log: "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, invalid usage\nncclInvalidUsage: This usually reflects invalid usage of NCCL library.\nLast error:\nDuplicate GPU detected : rank 2 and rank 0 both on CUDA device 1000", culprits: [0, 2]}
  - "RuntimeError: CUDA error: invalid device ordinal"
  - "RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable"
  - "NCCL WARN Multiple Ranks are using the same GPU/Partition. Set NCCL_MULTI_RANK_GPU_ENABLE=1 to enable this configuration."
  - "rank 0 and rank 1 both on CUDA device 69000"
  - "AssertionError: Invalid device id"
  - "RuntimeError: Attempting to deserialize object on CUDA device 1 but torch.cuda.device_count() is 1. Please use torch.load with map_location to map your storages to an existing device."
  - "RuntimeError: Tensor found on device cuda:0 but backend constrained to cuda:1"
NODE_LOST:
  - "ray.exceptions.NodeDiedError: Task failed due to the node dying."
  - "ray.exceptions.LocalRayletDiedError: The task's local raylet died."
  - "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\nThe actor died because its node has died. Node Id: ab\n\tthe actor's node was terminated expectedly: received SIGTERM"
  - "2024-01-01 10:00:00,000\tWARNING worker.py:1866 -- The node with node id: ab and address: 10.0.0.2 and node name: n has been marked dead because the detector has missed too many heartbeats from it."
  - "(raylet) node_manager.cc:999: [Timeout] Exiting because this node manager has mistakenly been marked as dead by the GCS"
  - "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2024-01-01T10:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"
  - "ray.exceptions.ObjectLostError: Failed to retrieve object 00ff.\n\nAll copies of 00ff have been lost due to node failure."
  - "E0110 23:41:35.775079    64   126 direct_task_transport.cc:333] The worker failed to receive a response from the local raylet."
  - "Check failed: node_id != self_node_id_ Exiting because this node manager has mistakenly been marked dead by the monitor."
  - "node_manager.cc:170: This node has been marked as dead."
  - "NodeDiedError: Task failed due to the node dying."
  - "LocalRayletDiedError: The task's local raylet died. Check raylet.out for more information."
  - "The task's local raylet died. Check raylet.out for more information."
  - "The raylet fate shares with the agent. This can happen because"
  - "ERROR agent.py:1 -- Raylet is dead, exiting."
  - "StandardAutoscaler: node-1: No recent heartbeat, restarting Ray to recover..."
PREEMPTED:
  - "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\nThe actor died because its node has died. Node Id: ab\n\tthe actor's node was preempted: spot"
  - {log: "ray.train.PreemptionError: Training was interrupted by node preemption (preempted_ranks=[2, 3], drain_timed_out=False).", culprits: [2, 3]}
  - "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2024-01-01T10:00:00 DUE TO PREEMPTION ***"
  - "Normal  Preempted  default-scheduler  Preempted by pod 5c1f on node n1"
  - "Message: Pod was terminated in response to imminent node shutdown."
  - "Status: Failed\nReason: Evicted"
CONTROL_PLANE_LOST:
  - "[2024-01-01 10:00:00,000 E 1 2] gcs_rpc_client.h:547: Failed to connect to GCS within 60 seconds. GCS may have been killed."
  - "[2022-09-15 10:14:56,511 C 1 2] gcs_rpc_client.h:537:  Check failed: now < timeout Failed to connect to GCS within 60 seconds"
  - "ray.exceptions.OwnerDiedError: Failed to retrieve object 00ff."
  - "The actor is dead because its owner has died. Owner Id: 01 Owner Ip address: 10.0.0.1 Owner worker exit type: SYSTEM_ERROR"
  - "Job supervisor actor died: The actor died unexpectedly before finishing this task."
  - "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n\tclass_name: TrainController\n\tpid: 5"
  - "ConnectionError: Request can't be sent because the Ray client has already been disconnected due to an error."
RENDEZVOUS:
  - {log: "RuntimeError: [enforce fail at gloo/transport/tcp/device.cc:83] ifa != nullptr. Unable to find address for: eth9", says: eth9}
  - "n1:1:1 [0] bootstrap.cc:45 NCCL WARN Bootstrap : no socket interface found"
  - {log: "RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error\ntimed out connecting: SO_ERROR: Connection refused, remote=[127.0.1.1]:5000", says: 127.0.1.1}
  - {log: "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE", says: "29500"}
  - "RuntimeError: Address already in use"
  - "torch.distributed.DistStoreError: Timed out after 1801 seconds waiting for clients. 3/4 clients joined."
  - "TimeoutError: The client socket has timed out after 1800s while trying to connect to (10.0.0.1, 29500)."
  - "RuntimeError: Timed out initializing process group in store based barrier on rank: 0"
  - "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable MASTER_ADDR expected, but not set"
  - "ValueError: Default process group has not been initialized, please make sure to call init_process_group."
  - "RuntimeError: use_libuv was requested but PyTorch was build without libuv support"
  - "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"
  - "ncclSystemError: System call failed.\nLast error:\nsocketStartConnect: Connect to 169.254.0.1<40815> failed : Software caused connection abort"
  - |
    Traceback (most recent call last):
      File "/env/site-packages/torch/distributed/distributed_c10d.py", line 900, in init_process_group
    RuntimeError: Socket Timeout
  - "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:210] address family mismatch"
  - {log: "[/src/gloo/gloo/transport/tcp/pair.cc:761] connect [127.0.1.1]:60817: Connection refused", says: /etc/hosts}
  - "RuntimeError: [gloo/transport/tcp/pair.cc:799] connect [172.31.71.170]:13195: Connection refused"
  - "RuntimeError: Socket Timeout"
  - |
    Traceback (most recent call last):
    File "/env/site-packages/torch/distributed/distributed_c10d.py", line 283, in init_process_group
    _default_pg = ProcessGroupGloo(store, rank, world_size)
    RuntimeError: Wait timeout
  - "ValueError: Error initializing torch.distributed using tcp:// rendezvous: rank parameter missing"
  - "ValueError: Error initializing torch.distributed using tcp:// rendezvous: port number missing"
  - "RuntimeError: [/gloo/transport/tcp/pair.cc:799] connect [10.0.0.2]:2222: Connection timed out"
  - "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:144] no error"
  - "RuntimeError: [enforce fail at gloo/transport/tcp/device.cc:208] ss1.ss_family == ss2.ss_family. 2 vs 10"
  - "[E1028 04:48:19.8 ProcessGroupGloo.cpp:71] failed to connect, retry=4, retryLimit=3, local=[127.0.0.1]:123, remote=[127.0.1.1]:456, error=SO_ERROR: Connection refused"
  - "torch.distributed.elastic.rendezvous.api.RendezvousClosedError"
  - "ValueError: host not found: Name or service not known"
  - "RuntimeError: Stop_waiting response is expected"
HANG:
  - {log: "[rank0]: RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 30000ms for recv operation to complete", culprits: [], victims: [0]}
  - {log: "RuntimeError: [Rank 0]: Ranks 1, 3 failed to pass monitoredBarrier in 2000 ms", culprits: [1, 3]}
  - {log: "ray.train.v2._internal.exceptions.BroadcastCollectiveTimeoutError: The collective operation timed out after 60.00 seconds. The following ranks have not joined the collective operation: [2]", culprits: [2]}
  - "[rank1]:[E305 ProcessGroupNCCL.cpp:1484] [PG ID 0 Rank 1] ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"
  - "A worker health check has been hanging for 600.00 seconds. Marking it as dead."
  - log: |
      [rank1]:[E ProcessGroupNCCL.cpp:563] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=BROADCAST, Timeout(ms)=600000)
      terminate called after throwing an instance of 'c10::DistBackendError'
      failed (exitcode: -6) local_rank: 1 (pid: 81) of binary: python
    victims: [1]
    says: BROADCAST
  - "[Rank 1] Caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE, Timeout(ms)=1800000)"
  - "RuntimeError: Operation timed out!\n  File \"torch/distributed/distributed_c10d.py\", line 1, in barrier"
  - "[PG 0 Rank 1] Received a global timeout from another rank and will start to dump the debug info."
  - "[PG ID 0 PG GUID 0(default_pg) Rank 3] First PG on this rank that detected no heartbeat of its watchdog."
  - "RuntimeError: DataLoader timed out after 60 seconds"
  - "ran for 1800328 milliseconds before timing out."
COLLECTIVE_MISMATCH:
  - "terminate called after throwing an instance of 'gloo::EnforceNotMet'\n  what():  [enforce fail at pair.cc:446] op.preamble.length <= op.nbytes. 400 vs 40"
  - "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 12 params, while rank 0 has inconsistent 10 params."
  - "RuntimeError: Some workers returned results while others didn't."
  - "Collectives differ in the following aspects:   Sequence number: 6vs 66  Op type: BROADCASTvs ALLREDUCE"
  - "Rank 1 is running collective: CollectiveFingerPrint(SequenceNumber=21, OpType=BROADCAST"
  - "RuntimeError: Error when verifying shape tensors for collective ALLREDUCE on rank 0. This likely indicates that input shapes into the collective are mismatched across ranks."
  - "RuntimeError: Some workers returned results with different types. Make sure that `session.report()` are called the same number of times on all workers."
  - "RuntimeError: Detected a disagreement on list length between rank0 and rank1"
  - "accelerate.utils.operations.DistributedOperationException: Cannot apply desired operation due to shape mismatches. All shapes across devices must be valid."
UNSCHEDULABLE:
  - "(autoscaler +6s) Error: No available node types can fulfill resource requests {'GPU': 8.0}*1. Add suitable node types to this cluster to resolve this issue."
  - "The worker group startup timed out after 30.0 seconds waiting for 4 workers. Potential causes include: (1) temporary insufficient cluster resources"
  - "ray.tune.error.TuneError: Insufficient cluster resources to launch trial: trial requested 8 CPUs"
  - "WARNING insufficient_resources_manager.py:163 -- Ignore this message if the cluster is autoscaling. No trial is running and no new trial has been started within the last 60 seconds."
  - "Warning  FailedScheduling  default-scheduler  0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
  - "sbatch: error: Batch job submission failed: Requested node configuration is not available"
  - "The actor or task with ID abc is infeasible and cannot currently be scheduled. It requires {GPU: 1.000000} for execution and {GPU: 1.000000} for placement, however there are no nodes in the cluster that can provide the requested resources."
  - "The actor or task with ID abc is pending and cannot currently be scheduled. It requires {GPU: 1.000000} for execution"
  - "Ignore this message if the cluster is autoscaling. You asked for 5.0 cpu and 1.0 gpu per trial, but the cluster only has 4.0 cpu and 0 gpu. Stop the tuning job and adjust the resources requested per trial"
  - "Ignore this message if the cluster is autoscaling. You asked for 9.0 CPUs and 4.0 GPUs, but the cluster only has 8.0 CPUs and 0 GPUs available."
  - "ValueError: Cannot schedule Foo with the placement group because the resource request {'GPU': 2} cannot fit into any bundles for the placement group, [{'GPU': 1.0}]."
  - "ValueError: Cannot provide a placement group of placement_group_specs=[{'GPU': 1.0}] within 1800 seconds. See `ray status` to make sure the cluster has enough resources."
ENVIRONMENT:
  - "ImportError: cannot import name 'AdamW' from 'transformers'"
  - "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory"
  - "python: error while loading shared libraries: libpython3.11.so.1.0: cannot open shared object file"
  - "/usr/bin/python: No module named torch"
  - "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."
  - "RuntimeError: CUDA error: no kernel image is available for execution on the device"
  - "AssertionError: Torch not compiled with CUDA enabled"
  - "RuntimeError: No CUDA GPUs are available"
  - "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
  - 'docker: Error response from daemon: could not select device driver "" with capabilities: [[gpu]].'
  - "RuntimeError: Distributed package doesn't have NCCL built in"
  - "RuntimeError: Version mismatch: The cluster was started with:\n    Ray: 2.9.0"
  - {log: "ray.exceptions.RuntimeEnvSetupError: Failed to set up runtime environment.\nERROR: No matching distribution found for torch==9.9", says: package index}
  - "Warning  Failed  kubelet  Error: ImagePullBackOff"
  - {log: "ValueError: When connecting to an existing cluster, num_cpus and num_gpus must not be provided.", says: without num_cpus and num_gpus}
  - "ConnectionError: Could not find any running Ray instance."
  - "PermissionError: [Errno 13] Permission denied: '/data'"
  - "n1:1:1 [0] misc/ibvwrap.cc:262 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
  - "pynvml.NVMLError_LibRmVersionMismatch: RM has detected an NVML/RM version mismatch."
  - {log: "  File \"/env/ray/autoscaler/kubernetes/__init__.py\", line 18, in _load_config\n    kubernetes.config.load_incluster_config()\nkubernetes.config.config_exception.ConfigException: Service host/port is not set.", findings: [STALE_CLUSTER_CONFIG]}
  - {log: "  File \"/env/ray/autoscaler/_private/kubernetes/__init__.py\", line 18, in _load_config\n    kubernetes.config.load_incluster_config()\nkubernetes.config.config_exception.ConfigException: Service token file does not exists.", findings: [STALE_CLUSTER_CONFIG]}
  - {log: "/env/ray/tune/integration/kubernetes.py in _get_kubernetes_node_by_ip(self, node_ip)\nConfigException: Service host/port is not set.", findings: [STALE_CLUSTER_CONFIG]}
  - "ConfigException: Service token file does not exist."
  - "ConfigException: Invalid kube-config file. No configuration found."
  - "Service host/port is set but empty."
  - "unable to load in-cluster configuration, KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT must be defined"
  - "RuntimeError: unable to open shared memory object </torch_1_2> in read-write mode: Read-only file system (30)"
  - "RuntimeError: unable to open shared memory object </torch_1_2> in read-write mode: No such file or directory (2)"
  - "n:1:1 [0] misc/shmutils.cc:132 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-WU88OE (size 9637888), error: Permission denied (13)"
  - "n:1:1 [0] misc/shmutils.cc:132 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-WU88OE (size 9637888), error: Read-only file system (30)"
  - "n:1:1 [0] misc/shmutils.cc:70 NCCL WARN Call to mkstemp failed: Permission denied\nn:1:1 [0] misc/shmutils.cc:112 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-XXXXXX (size 5967872)"
  - "n:1:1 [0] misc/shmutils.cc:70 NCCL WARN Call to open failed : Permission denied\nn:1:1 [0] misc/shmutils.cc:112 NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-XXXXXX (size 5967872)"
  - "n:1:1 [0] include/shm.h:27 NCCL WARN Call to shm_open failed : No such file or directory\nn:1:1 [0] include/shm.h:48 NCCL WARN Error while creating shared memory segment nccl-shm-recv-b79-0-3-0 (size 4460544)"
  - "  File \"/usr/lib/python3.9/multiprocessing/synchronize.py\", line 57, in __init__\n    sl = self._semlock = _multiprocessing.SemLock(\nOSError: [Errno 38] Function not implemented"
  - "  File \"/usr/lib/python3.9/multiprocessing/synchronize.py\", line 57, in __init__\n    sl = self._semlock = _multiprocessing.SemLock(\nFileNotFoundError: [Errno 2] No such file or directory"
  - "(raylet) [2022-01-01 10:00:00,123 C 1 2] dlmalloc.cc:147: create_buffer failed to open file /dev/shm/plasmaXXXXXX, errorPermission denied"
  - "RuntimeError: torch_shm_manager at \"/env/torch/bin/torch_shm_manager\": could not generate a random directory for manager socket"
  - "NVRM: this kernel module has the version 535.54.03. Please"
  - "pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded"
  - "pynvml.NVMLError_LibraryNotFound: NVML Shared Library Not Found"
  - "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system. Please make sure that the NVIDIA Display Driver is properly installed and present in your system."
  - "RuntimeError: NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT FAILED at \"../c10/cuda/CUDACachingAllocator.cpp\":813, please report a bug to PyTorch."
  - "cudaErrorInsufficientDriver"
  - "RuntimeError: The actor with name Foo failed to be imported, and so cannot execute this method."
  - "RuntimeError: This function was not imported properly."
  - "ERROR worker.py:1 -- Failed to unpickle actor class 'Foo' for actor ID abc. Traceback:"
  - "ERROR function_manager.py:495 -- Failed to load actor class HTTPProxyActor."
SERIALIZATION:
  - "TypeError: cannot pickle '_thread.lock' object"
  - "TypeError: Could not serialize the argument <function f> for a task or actor."
  - "AttributeError: Can't pickle local object 'main.<locals>.collate'"
  - "AttributeError: Can't get attribute 'Net' on <module '__main__' from 'default_worker.py'>"
  - "_pickle.UnpicklingError: invalid load key, '<'."
  - "ValueError: The actor ImplicitFunc is too large (120 MiB > FUNCTION_SIZE_ERROR_THRESHOLD=95 MiB)."
  - "RuntimeError: Cowardly refusing to serialize non-leaf tensor which requires_grad, since autograd does not support crossing process boundaries."
  - "RuntimeError: Tried to serialize object __torch__.Foo which does not have a __getstate__ method defined!"
  - "TypeError: The provided trainable is not serializable, which is a requirement since the trainable is serialized and deserialized when transferred to remote workers. See below for a trace of the non-serializable objects that were found in your trainable:"
  - "NotImplementedError: pool objects cannot be passed between processes or pickled"
  - "TypeError: h5py objects cannot be pickled"
  - "RuntimeError: Pickling of \"foo.Bar\" instances is not enabled"
  - "RuntimeError: Serialization of parametrized modules is only supported through state_dict()."
  - "TypeError: cannot serialize '_io.TextIOWrapper' object"
STORAGE:
  - {log: "RuntimeError: Unable to set up cluster storage with the following settings:", findings: [STORAGE_NOT_SHARED]}
  - "OSError: When getting information for key 'run/.validate' in bucket 'b': AWS Error ACCESS_DENIED during HeadObject operation"
  - "pyarrow.lib.ArrowInvalid: URI has empty scheme: './results'"
  - "OSError: [Errno 116] Stale file handle"
  - |
    Traceback (most recent call last):
      File "/env/site-packages/ray/train/v2/_internal/execution/storage.py", line 296, in _create_directory
      File "pyarrow/_fs.pyx", line 603, in pyarrow._fs.FileSystem.create_dir
    PermissionError: [Errno 13] Cannot create directory '/results'. Detail: [errno 13] Permission denied
UNKNOWN:
  - log: |
      [Rank 0 Error Snippet]:
      Traceback (most recent call last):
        File "train.py", line 24, in train
      RuntimeError: [gloo/transport/tcp/pair.cc:537] Read error [127.0.0.1]:64217: Connection reset by peer. This is typically caused by a remote worker hanging or bugs in the application.

      [Rank 1 Error Snippet]:
      A worker health check failed.
      The actor is dead because its worker process has died. Worker exit detail: Worker unexpectedly exits with a connection error code 2. End of file. Some common causes include: (1) the process was killed by the OOM killer due to high memory usage, (2) ray stop --force was called, or (3) the worker crashed unexpectedly due to SIGSEGV or another unexpected error.
    culprits: [1]
    victims: [0]
    says: worker-*.err
  - {log: "[rank4]: torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error", culprits: [], victims: [4]}
  - "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:957, unhandled system error, NCCL version 21.0.3"
  - "ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this task."
  - "ray.tune.error.TuneError: ('Trials did not complete', [TorchTrainer_00000])"
  - "ray.exceptions.RaySystemError: System error: Broken pipe"
  - "Worker exit type: SYSTEM_ERROR Worker exit detail: The leased worker has unrecoverable failure."
  - "There are some potential root causes. (1) The process is killed by SIGKILL by OOM killer due to high memory usage. (2) ray stop --force is called. (3) The worker is crashed unexpectedly due to SIGSEGV or other unexpected errors."
  - "WARNING worker.py:1034 -- A worker died or was killed while executing task ffffffff01000000."
  - "Invalid return value: likely worker died or was killed while executing the task."
NONE:
  - "Note: set --shm-size if DataLoader worker is killed by signal: Bus error"
  - "CUDA out of memory errors: 0"
  - "flash-attn is not installed: No module named 'flash_attn'"
  - "epoch 3 step 100 loss=0.25 lr=1e-3"
  - "config: oom_threshold=0.95 nccl_timeout=1800 on_error=raise"
  - "checked 12 runs: no CUDA out of memory errors"
  - "Using gradient checkpointing to avoid CUDA out of memory"
  - "If you see a Segmentation fault (core dumped), update the driver"
  - "retry_on: ['CUDA out of memory', 'No space left on device']"
  - "WARNING: CUDA out of memory, retrying with batch size 16"
  - "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\nRetrying with batch size 16"
  - "2024-01-01 10:00:00,000 WARNING loader.py:10 -- ConnectionResetError: [Errno 104] Connection reset by peer"
  - "MeanSquaredError: 0.031\nMeanAbsoluteError: 12"
  - "    ValueError: if the shape is wrong"
  - "n1:1:1 [0] NCCL INFO NET/Plugin : Plugin load returned 2 : libnccl-net.so: cannot open shared object file"
  - "2023-01-01 10:00:00.000000: W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudart.so'; dlerror: libcudart.so: cannot open shared object file"
  - "[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use)."
  - "[W1225 08:50:12.553591841 socket.cpp:207] [c10d] The hostname of the client socket cannot be retrieved. err=-3"
  - '        "OOMKilled": false,'
  - "Worker exit type: INTENDED_USER_EXIT Worker exit detail: Worker exits with an exit code 0."
  - "NVRM: Xid (PCI:0000:3b:00): 45, pid=1, Ch 00000010"
  - "(autoscaler +5s) Error: No available node types can fulfill resource request {'GPU': 1.0}.\nStarted training worker group of size 2:"
  - "*** SIGTERM received at time=1700000000 on cpu 3 ***\nJob 'raysubmit_1' succeeded"
  - |
    Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__ at 0x7f>
    Traceback (most recent call last):
      File "/env/site-packages/torch/utils/data/dataloader.py", line 1479, in __del__
    AssertionError: can only test a child process
  - |
    WARNING: the download failed
    Traceback (most recent call last):
      File "train.py", line 4, in fetch
    TimeoutError: timed out
    epoch 1 loss=0.5
  - {log: "(raylet) file_system_monitor.cc:111: /tmp/ray/session_1 is over 95% full, available space: 1 GB; capacity: 90 GB. Object creation will fail if spilling is required.", findings: [DISK_LOW]}
  - {log: "Memory usage on this node: 15.0/15.6 GiB: ***LOW MEMORY*** less than 10% of the memory is available", findings: [MEMORY_PRESSURE]}
  - {log: "GPU available: True (cuda), used: False", findings: [GPU_UNUSED]}
  - {log: "NVRM: Xid (PCI:0000:3b:00): 63, pid=1, Row Remapper: New row marked for remapping", findings: [GPU_UNHEALTHY]}
  - {log: "Warning: The following resource request cannot be scheduled right now: {'CPU': 1.0}.", findings: [CPU_STARVED]}
  - {log: "UserWarning: This DataLoader will create 16 worker processes in total. Our suggested max number of worker in current system is 2, which is smaller", findings: [OVER_REQUEST]}
  - {log: "Training completed after 0 iterations at 2024-01-01 10:00:00.", findings: [NO_METRICS_REPORTED]}
  - {log: "WARNING util.py:201 -- The `process_trial_result` operation took 1.2 s, which may be a performance bottleneck.", findings: [REPORT_THROTTLED]}
  - {log: "{'loss': nan, 'epoch': 0.4}", findings: [NON_FINITE_METRIC]}
  - {log: "step 40 train_loss=nan", findings: [NON_FINITE_METRIC]}
  - {log: "`ray.train.report` has not been called by all 4 workers in the group.", findings: [STALLED]}
  - {log: "WARNING: torch.distributed is not available", findings: [TORCH_DISTRIBUTED_UNAVAILABLE]}
  - {log: "WARNING utils.py:1591 -- Python patch version mismatch: The cluster was started with:", findings: [VERSION_SKEW]}
  - {log: "[W916 22:10:29.3 ProcessGroupGloo.cpp:547] Warning: Unable to resolve hostname to a (local) address. Using the loopback address as fallback.", findings: [HOSTNAME_LOOPBACK]}
  - {log: "Trial TorchTrainer_00000_00000 completed. Last result:", findings: [NO_METRICS_REPORTED]}
  - {log: "Trial train_func_a1b2c_00000 completed. Last result: ", findings: [NO_METRICS_REPORTED]}
  - {log: "2023-10-01 10:00:00,123\tWARNING experiment_analysis.py:205 -- Failed to fetch metrics for 1 trial(s):", findings: [NO_METRICS_REPORTED]}
  - {log: "WARNING experiment_analysis.py:621 -- Could not find best trial. Did you pass the correct `metric` parameter?", findings: [NO_METRICS_REPORTED]}
  - {log: "WARNING experiment_analysis.py:262 -- Couldn't read config from 1 paths\nTrial t_0 completed. Last result:", findings: [NO_METRICS_REPORTED]}
  - {log: "Result(\n  metrics={},\n  path='/root/ray_results/a',\n  filesystem='local',\n  checkpoint=None\n)", findings: [NO_METRICS_REPORTED]}
  - {log: "Result(\n  metrics=None,\n  checkpoint=None\n)", findings: [NO_METRICS_REPORTED]}
  - "The actor is dead because its worker process has died. Worker exit type: INTENDED_USER_EXIT Worker exit detail: Worker exits by an user request. exit_actor() is called."
  - "(raylet) node_manager.cc:3069: 0 Workers (tasks / actors) killed due to memory pressure (OOM), 0 Workers crashed due to other reasons at node"
  - {log: "GPU available: True (mps), used: False", findings: [GPU_UNUSED]}
  - {log: "INFO trainer.py:231 -- GPUs are detected in your Ray cluster, but GPU", findings: [GPU_UNUSED]}
  - {log: "Hardware accelerator e.g. GPU is available in the environment, but no `device` argument is passed to the `Pipeline` object. Model will be on CPU.", findings: [GPU_UNUSED]}
  - {log: "WARNING:jax._src.xla_bridge:An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.", findings: [GPU_UNUSED]}
  - {log: "shm              64M     0   64M   0% /dev/shm", findings: [SHM_SMALL]}
  - {log: "tmpfs            64M     0   64M   0% /dev/shm", findings: [SHM_SMALL]}
  - {log: "WARNING 01-01 utils.py:1 Found ulimit of 1024 and failed to automatically increase with error current limit exceeds maximum limit. This can cause fd limit errors like `OSError: [Errno 24] Too many open files`. Consider increasing with ulimit -n", findings: [LIMIT_LOW]}
  - {log: "open files                      (-n) 1024", findings: [LIMIT_LOW]}
  - {log: "Max open files            1024                 4096                 files", findings: [LIMIT_LOW]}
  - {log: "# You requested maxclients of 10000 requiring at least 10032 max file descriptors.\nServer can't set maximum open files to 10032 because of OS error: Operation not permitted.", findings: [LIMIT_LOW]}
  - "Trial train_00000 completed. Last result: loss=0.1"
  - "Resources requested: 0/8 CPUs, 0/1 GPUs"
  - "Logical resource usage: 1.0/8 CPUs, 0/0 GPUs"
  - "open files                      (-n) 10240"
  - "No module named 'xformers'"
  - "failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"
  - "Result(\n  metrics={'loss': 0.1},\n)"
