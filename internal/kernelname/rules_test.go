package kernelname

import (
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
)

// examples lists symbols, one a line, under their class. The classes are model-labelled.
var examples = map[activity.Class]string{
	activity.GEMM: `nvjet_sm90_tst_64x40_64x16_2x4_h_bz_bias_TNT
		sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_segment_k_off_kernel__5x_cublas
		ampere_bf16_s16816gemm_bf16_128x64_ldg8_relu_f2f_stages_64x4_tn
		void cublasLt::splitKreduce_kernel<32, 16, int, float>(int)
		std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float>(int)
		void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<Shape, Sm90RowBroadcast<float>>>(Params)
		void deep_gemm::sm100_fp8_gemm_1d1d_impl<128u>(int*)
		void marlin::Marlin<__half, 256>(int4 const*)
		fused_moe_kernel
		Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT128x256x32_MI16x16x1
		triton_tem_fused_addmm_gelu_3
		gemm_fusion_dot_265
		void flashinfer::allgather_gemm_kernel<float>(int)`,
	activity.Convolution: `sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_tilesize128x128x64
		sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc
		void cutlass__5x_cudnn::Kernel<cutlass_tensorop_bf16_s16816dgrad_optimized_bf16_128x128>(Params)
		cudnn_infer_volta_scudnn_128x64_relu_small_nn_v1
		void wgrad_alg0_engine<float, 128>(int)
		void dgrad2d_c1_k1_nhwc_kernel<float>(int)
		void wgrad2d_shmem_tiling_kernel<float>(int)
		void implicit_convolve_sgemm<float, float, 1024>(int)
		void precomputed_convolve_sgemm<float, 128>(int)
		void at::native::(anonymous namespace)::conv_depthwise2d_forward_kernel<3, float, int>(int)
		void fft2d_r2c_32x32<float, false>(float2*)
		igemm_wrw_gtcx2_nhwc_bf16_bx0_ex1_bt64x32x32
		miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1`,
	activity.Attention: `cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26_64x64x128
		void cudnn::fusion::compute_dot_do_o_specialized<true, 128>(int)
		void cudnn::fusion::convert_dq_to_16bits<true>(int)
		void cudnn::fusion::rearrange_n_convert_dq<true>(int)
		void pytorch_flash::flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Traits>(Params)
		void pytorch_flash::flash_bwd_convert_dq_kernel<Traits>(Params)
		fmha_cutlassF_bf16_aligned_64x128_rf_sm80(Params)
		void flashinfer::BatchDecodeWithPagedKVCacheKernel<2u>(Params)
		void flashinfer::PersistentVariableLengthMergeStatesKernel<8u>(float*)
		void vllm::paged_attention_v2_reduce_kernel<float>(float*)
		triton_tem_fused_flex_attention_0`,
	activity.Normalization: `void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<float, float>(int)
		void at::native::(anonymous namespace)::GammaBetaBackwardCUDAKernelTemplate<float>(long)
		void cudnn::bn_fw_tr_1C11_kernel_NCHW<float, float>(int)
		void cudnn::batchnorm_bwtr_nhwc_semiPersist<__half, float>(int)
		void nhwc_batch_norm_fwd<256>(Params)
		void flashinfer::norm::FusedAddRMSNormKernel<8u, __nv_bfloat16>(int)
		void transformer_engine::normalization::ln_fwd_tuned_kernel<Traits>(Params)
		void cuApplyLayerNorm<float, float>(float*)
		MIOpenBatchNormBwdSpatial`,
	activity.Softmax: `void at::native::(anonymous namespace)::cunn_SoftMaxBackward<8, float>(float*)
		void transformer_engine::scaled_masked_softmax_warp_forward<float>(float*)`,
	activity.Elementwise: `void vllm::act_and_mul_kernel<c10::Half>(int)
		void vllm::rotary_embedding_kernel<c10::Half, true>(int)
		void fbgemm_gpu::_compute_FP8_quantize_cuda_kernel<float>(int)
		void at::native::fused_dropout_kernel_vec<float, float>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<1>, BinaryOpScalarTensorFunctor<float>, std::multiplies<float>>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<1>, ZeroFunctor<float>>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<2>, ScaleFunctor<float, float>, float>(int)
		void multi_tensor_apply_kernel<UnaryOpFunctor<float>, _amp_foreach_non_finite_check_and_unscale_cuda_()::{lambda(float)#1}>(int)
		wrapped_broadcast
		wrapped_multiply_2`,
	activity.Reduction: `void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::NormTwoOps<float>>>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<1>, LpNormFunctor<float, (NormType)1>, float*, int>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<1>, L2NormFunctor<float>, float*>(int)
		void at::native::lpnorm_cleanup<float>(float const*)
		void cub::DeviceScanKernel<long>(long*)
		void block_all_reduce_sum<256>(float*)
		void oneRankReduce<FuncPreMulSum<float>>(void*)`,
	activity.Optimizer: `void multi_tensor_apply_kernel<TensorListMetadata<4>, FusedAdamMathFunctor<float, 4>, float*>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<3>, FusedSgdMathFunctor<float, 3>, double>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<4>, LAMBStage1Functor<float>, float>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<2>, BinaryOpListAlphaFunctor<float>, std::plus<float>>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<2>, TernaryOpScalarFunctor<float>, LerpFunctor<float>>(int)
		void multi_tensor_apply_kernel<TensorListScalarListMetadata<float, 3>, PointwiseOpScalarListFunctor<float>>(int)
		void kOptimizerStatic8bit2StateBlockwise<float, 0>(float*)`,
	activity.Indexing: `void at::native::(anonymous namespace)::indexSelectLargeIndex<float, long>(long)
		void at::native::(anonymous namespace)::compute_grad_weight<float, long>(long)
		void vllm::reshape_and_cache_flash_kernel<float>(int)
		void split_embedding_backward_codegen_rowwise_adagrad_unweighted_kernel_cta_per_row_1<float>(int)
		void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)
		wrapped_all_gather`,
	activity.Sorting: `void cub::DeviceRadixSortOnesweepKernel<long>(int*)
		void at::native::mbtopk::gatherTopK<float>(int)
		void flashinfer::sampling::TopPSamplingFromProbKernel<1024u, (cub::BlockReduceAlgorithm)2>(float*)
		void at::native::distribution_elementwise_grid_stride_kernel<float, 4>(long)
		void thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__merge_sort::MergeAgent<long>, bool>(bool)`,
	activity.Pooling: `void at::native::(anonymous namespace)::max_pool_backward_nhwc<float>(int)
		void cudnn::pooling_fw_4d_kernel<float>(int)`,
	activity.Loss: `void at::native::(anonymous namespace)::nll_loss_forward_reduce_cuda_kernel_2d<float, float, long>(float*)
		liger_cross_entropy_kernel`,
	activity.Layout: `void cudnn::engines_precompiled::nchwToNhwcKernel<float>(int)
		void cudnn::engines_precompiled::nhwcAddPaddingKernel<float>(int)
		void at::native::(anonymous namespace)::CatArrayBatchedCopy<float>(float*)
		void at::native::detail::chunk_cat_cuda_kernel<float, float>(float**)
		void multi_tensor_apply_kernel<TensorListMetadata<2>, BinaryOpListAlphaFunctor<float>, Copy<float>>(int)
		void multi_tensor_apply_kernel<TensorListMetadata<2>, CopyFunctor<float, float>, Copy<float, float>>(int)`,
	activity.Fused: `triton_poi_fused_all_gather_into_tensor_0
		triton_red_fused_all_reduce_native_layer_norm_2
		triton_poi_fused_convolution_relu_1
		triton_per_fused__scaled_dot_product_flash_attention_addmm_4
		triton__0d1d2d3d
		loop_broadcast_fusion
		input_reduce_scatter_fusion_1
		fusion_922`,
	activity.Numerics: `void regular_fft_factor<64u, float>(int)
		void cusparse::csrmv_v3_kernel<float>(int)
		void getrf_pivot<float, 256>(int)`,
	activity.AllReduce: `ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)
		ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16(Args)
		void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(int)
		void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)
		void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<float>(int)`,
	activity.AllGather: `ncclDevKernel_AllGather_RING_LL(ncclDevComm*)
		void userbuffers_fp16_sum_inplace_gpu_rw_ag<8>(int)`,
	activity.ReduceScatter: `ncclDevKernel_ReduceScatter_Sum_f32_RING_LL(ncclDevComm*)`,
	activity.AllToAll: `void deep_ep::internode_ll::dispatch<true, 7168>(void*)
		void deep_ep::intranode::cached_notify_combine<8>(void**)
		void stream_executor::gpu::RaggedAllToAllKernelImpl<4>(void*)`,
	activity.Broadcast:   `ncclKernel_Broadcast_RING_LL_Sum_int8_t(ncclDevComm*)`,
	activity.SendReceive: `ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)`,
	activity.Collective: `ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)
		ncclDevKernel_Reduce_Sum_f32_RING_LL(ncclDevComm*)
		rccl_main_kernel(ncclDevComm*)`,
	activity.Other: `at::cuda::(anonymous namespace)::spin_kernel(long)
		void k<ncclAllReduce>(int)
		void k<AdamState>(int)
		void hadamard_kernel<f()::{lambda(int)#1}>(int)`,
}

func TestClasses(t *testing.T) {
	for class := range activity.NumClasses {
		for symbol := range strings.SplitSeq(examples[class], "\n") {
			if symbol == "" {
				t.Errorf("no example of %s", class)
			}
			if name, got := Describe(symbol); got != class {
				t.Errorf("%s is %s, want %s", name, got, class)
			}
		}
	}
}
