"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products per 4x4 outputs instead of 144."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

OUTPUT_TILE, INPUT_TILE = 4, 6
_POINTS = np.array([0, 1, -1, 2, -0.5])  # a set that keeps float32's rounding error low


def _get_evaluation_matrix(term_count: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial at the points: [6, term_count]."""
    return np.vstack([np.vander(_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


def _extend_to_2d(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


# Toom-Cook multiplication of polynomials, transposed into a correlation. One point is infinity.
_KERNEL_TRANSFORM = _extend_to_2d(_get_evaluation_matrix(3))
_INPUT_TRANSFORM = _extend_to_2d(np.linalg.inv(_get_evaluation_matrix(INPUT_TILE)).T)
_OUTPUT_TRANSFORM = _extend_to_2d(_get_evaluation_matrix(OUTPUT_TILE).T)


@tf.custom_gradient
def conv2d(features: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """[B, H, W, C] and [3, 3, C, F] -> [B, H, W, F], with stride 1 and "SAME" padding."""

    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # The transformed arrays are four times as large, so they are recomputed, not kept.
        with tf.control_dependencies([upstream]):
            inputs, weights = tf.identity(features), tf.identity(kernel)
        upstream = tf.ensure_shape(upstream, [None, None, None, kernel.shape[-1]])
        products = tf.matmul(
            _transform_tiles(_INPUT_TRANSFORM, inputs, margin=1),
            _transform_tiles(_OUTPUT_TRANSFORM.T, upstream, margin=0),
            transpose_a=True,
        )
        kernel_gradient = tf.reshape(
            _apply_transform(_KERNEL_TRANSFORM.T, products, -1), kernel.shape
        )
        with tf.control_dependencies([kernel_gradient]):
            transformed = transform_kernel(weights, flipped=True)
            return convolve(upstream, transformed, transposed=True), kernel_gradient

    return convolve(features, transform_kernel(kernel)), compute_gradients


def transform_kernel(kernel: tf.Tensor, flipped: bool = False) -> tf.Tensor:
    """[3, 3, C, F] -> [36, C, F]. `flipped` rotates the kernel by 180 degrees first."""
    return _apply_transform(
        _KERNEL_TRANSFORM[:, :: -1 if flipped else 1], kernel, *kernel.shape[2:]
    )


def convolve(features: tf.Tensor, transformed: tf.Tensor, transposed: bool = False) -> tf.Tensor:
    """`conv2d` with a transformed kernel [36, C, F], or [36, F, C] if `transposed`."""
    filters = transformed.shape[1 if transposed else 2]
    tiles = _transform_tiles(_INPUT_TRANSFORM, features, margin=1)
    outputs = _apply_transform(
        _OUTPUT_TRANSFORM, tf.matmul(tiles, transformed, transpose_b=transposed), -1
    )

    batch_size, height, width = tf.unstack(tf.shape(features)[:3])
    rows, columns = -(-height // OUTPUT_TILE), -(-width // OUTPUT_TILE)
    output_shape = [OUTPUT_TILE, OUTPUT_TILE, batch_size, rows, columns]
    source = tf.reshape(tf.range(tf.reduce_prod(output_shape)), output_shape)
    source = tf.reshape(tf.transpose(source, [2, 3, 0, 4, 1]), [batch_size, rows * OUTPUT_TILE, -1])
    outputs = tf.gather(tf.reshape(outputs, [-1, filters]), source[:, :height, :width])
    return tf.ensure_shape(outputs, [*features.shape[:3], filters])


def _transform_tiles(matrix: np.ndarray, features: tf.Tensor, margin: int) -> tf.Tensor:
    """Each 4x4 tile of [B, H, W, C], with a border of `margin`, times `matrix`: [36, T, C]."""
    height, width, channels = tf.shape(features)[1], tf.shape(features)[2], features.shape[-1]
    padding = [[margin, margin + -length % OUTPUT_TILE] for length in (height, width)]
    padded = tf.pad(features, [[0, 0], *padding, [0, 0]])
    locations = tf.reshape(tf.range(tf.size(padded) // channels), tf.shape(padded)[:3])
    tile_starts = tf.reshape(locations[:, :height:OUTPUT_TILE, :width:OUTPUT_TILE], [1, -1])
    tile_size = OUTPUT_TILE + 2 * margin
    within_tile = tf.reshape(locations[0, :tile_size, :tile_size], [-1, 1])
    tiles = tf.gather(tf.reshape(padded, [-1, channels]), within_tile + tile_starts)
    return _apply_transform(matrix, tiles, -1, channels)


def _apply_transform(matrix: np.ndarray, values: tf.Tensor, *row_shape: int) -> tf.Tensor:
    """Multiplies along the leading axes of `values` and reshapes to [len(matrix), *row_shape]."""
    products = tf.matmul(matrix, tf.reshape(values, [matrix.shape[1], -1]))
    return tf.reshape(products, [len(matrix), *row_shape])
