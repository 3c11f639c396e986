// The fused operations that take each row by itself. fused.py calls them.
#include "vectors.h"

namespace {

struct Gaussian {
  float cdf, density;
  explicit Gaussian(float x) {  // Abramowitz and Stegun 26.2.17; absolute error 8e-8
    density = 0.39894228f * fast_exp(-0.5f * x * x);
    float t = 1 / (1 + 0.2316419f * std::fabs(x));
    float tail = density * t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    cdf = x < 0 ? tail : 1 - tail;
  }
};

}  // namespace

extern "C" {

void add_norm_forward(int64_t rows, const scalar* x, const scalar* bias, const scalar* residual,
                      const scalar* gain, const scalar* shift, scalar* total, scalar* normed,
                      float* moments, int64_t width, double eps, double p, int64_t seed) {
#pragma omp parallel for
  for (int64_t row = 0; row < rows; row++) {
    Dropout keep(p, seed, row);
    int64_t at = row * width;
    float mean = 0, variance = 0;
#pragma omp simd reduction(+ : mean)
    for (int j = 0; j < int(width); j++) {
      total[at + j] = residual[at + j] + (x[at + j] + bias[j]) * keep[j];
      mean += total[at + j];
    }
    mean /= width;
#pragma omp simd reduction(+ : variance)
    for (int j = 0; j < int(width); j++) variance += (total[at + j] - mean) * (total[at + j] - mean);
    float scale = 1 / std::sqrt(variance / width + eps);
#pragma omp simd
    for (int j = 0; j < int(width); j++) normed[at + j] = (total[at + j] - mean) * scale * gain[j] + shift[j];
    moments[2 * row] = mean, moments[2 * row + 1] = scale;
  }
}

void add_norm_backward(int64_t programs, const scalar* d_next, const scalar* d_normed,
                       const scalar* total, const scalar* gain, const float* moments, scalar* d_x,
                       scalar* d_residual, float* sums, int64_t rows, int64_t width, double p,
                       int64_t seed, int64_t pre_norm) {
  const float before = pre_norm, after = 1 - before;  // where d_next joins: before the norm or after
#pragma omp parallel for
  for (int64_t program = 0; program < programs; program++) {
    float *d_bias = sums + program * 3 * width, *d_gain = d_bias + width, *d_shift = d_gain + width;
    std::fill_n(d_bias, 3 * width, 0.f);
    for (int64_t row = rows * program / programs; row < rows * (program + 1) / programs; row++) {
      Dropout keep(p, seed, row);
      int64_t at = row * width;
      float mean = moments[2 * row], scale = moments[2 * row + 1], along = 0, level = 0;
#pragma omp simd reduction(+ : along, level)
      for (int j = 0; j < int(width); j++) {
        float unit = (total[at + j] - mean) * scale, grad = d_normed[at + j] + after * d_next[at + j];
        d_gain[j] += grad * unit, d_shift[j] += grad;
        along += grad * gain[j] * unit, level += grad * gain[j];
      }
      along /= width, level /= width;
#pragma omp simd
      for (int j = 0; j < int(width); j++) {
        float unit = (total[at + j] - mean) * scale, grad = d_normed[at + j] + after * d_next[at + j];
        float d_total = (grad * gain[j] - unit * along - level) * scale + before * d_next[at + j];
        float dropped = d_total * keep[j];
        d_residual[at + j] = d_total, d_x[at + j] = dropped, d_bias[j] += dropped;
      }
    }
  }
}

void bias_gelu_forward(int64_t rows, const scalar* x, const scalar* bias, scalar* output, int64_t width) {
#pragma omp parallel for
  for (int64_t row = 0; row < rows; row++)
#pragma omp simd
    for (int64_t j = 0; j < width; j++) {
      float input = x[row * width + j] + bias[j];
      output[row * width + j] = input * Gaussian(input).cdf;
    }
}

void bias_gelu_backward(int64_t programs, const scalar* grad, const scalar* x, const scalar* bias,
                        scalar* d_x, float* sums, int64_t rows, int64_t width) {
#pragma omp parallel for
  for (int64_t program = 0; program < programs; program++) {
    float* d_bias = sums + program * width;
    std::fill_n(d_bias, width, 0.f);
    for (int64_t row = rows * program / programs; row < rows * (program + 1) / programs; row++)
#pragma omp simd
      for (int64_t j = 0; j < width; j++) {
        float input = x[row * width + j] + bias[j];
        Gaussian normal(input);
        float d_input = grad[row * width + j] * (normal.cdf + input * normal.density);
        d_x[row * width + j] = d_input, d_bias[j] += d_input;
      }
  }
}

void geglu_forward(int64_t rows, const scalar* x, const scalar* gate, scalar* output, int64_t width) {
#pragma omp parallel for simd
  for (int64_t at = 0; at < rows * width; at++) output[at] = x[at] * Gaussian(x[at]).cdf * gate[at];
}

void geglu_backward(int64_t rows, const scalar* grad, const scalar* x, const scalar* gate, scalar* d_x,
                    scalar* d_gate, int64_t width) {
#pragma omp parallel for simd
  for (int64_t at = 0; at < rows * width; at++) {
    float input = x[at];
    Gaussian normal(input);
    d_x[at] = grad[at] * gate[at] * (normal.cdf + input * normal.density);
    d_gate[at] = grad[at] * input * normal.cdf;
  }
}

void logit_statistics(int64_t rows, const scalar* logits, float* statistics, int64_t stride, int64_t width) {
#pragma omp parallel for
  for (int64_t row = 0; row < rows; row++) {
    const scalar* x = logits + row * stride;
    float best = row_max(x, width), total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t j = 0; j < width; j++) total += fast_exp(x[j] - best);
    statistics[2 * row] = best + std::log(total), statistics[2 * row + 1] = best;
  }
}

void softmax(int64_t rows, scalar* logits, const float* log_total, const int64_t* labels, int64_t stride,
             int64_t width) {
#pragma omp parallel for
  for (int64_t row = 0; row < rows; row++) {
    scalar* x = logits + row * stride;
    int label = labels[row];
    float shift = log_total[row];
#pragma omp simd
    for (int j = 0; j < int(width); j++) x[j] = fast_exp(x[j] - shift) - (j == label);
  }
}

void rotate(int64_t rows, const scalar* qkv, const float* cos_sin, scalar* output, int64_t width,
            int64_t size, double direction) {
  const int half = size / 2;
  const float sign = direction;
#pragma omp parallel for
  for (int64_t row = 0; row < rows; row++) {
    const float *cosines = cos_sin + row * size, *sines = cosines + half;
    for (int64_t part = 0; part < width / size; part++) {
      const scalar* x = qkv + row * width + part * size;
      scalar* y = output + row * width + part * size;
      if (part % 3 == 2) {  // values are not rotated
        std::copy_n(x, size, y);
        continue;
      }
#pragma omp simd
      for (int j = 0; j < half; j++) {
        float a = x[j], b = x[j + half], sine = sign * sines[j];
        y[j] = a * cosines[j] - b * sine, y[j + half] = b * cosines[j] + a * sine;
      }
    }
  }
}

}  // extern "C"
