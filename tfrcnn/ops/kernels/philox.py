"""`tf.random.stateless_uniform` for a batch of seeds at once, as elementwise operations.

TensorFlow's operation takes one seed, so a batch needs a loop. This is the same generator,
Philox4x32-10 (Salmon et al., 2011), and gives the same bits. Each 32-bit word is held in a uint64.
"""

import tensorflow as tf
from tensorflow import bitwise

ROUND_COUNT = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
SEED_KEY = (0x3EC8F720, 0x02461E29)  # TensorFlow scrambles a seed with this key
WORDS_PER_BLOCK = 4
MANTISSA_BITS = 23


# A function of its own, so that its 500 operations are traced once for all callers.
@tf.function(
    input_signature=[tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([], tf.int32)],
    autograph=False,
)
def generate_uniform(seeds: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Seeds [B, 2] -> float32 [B, count], from 0 to 1."""
    halves = tf.split(tf.bitcast(seeds, tf.uint64), 2, axis=1)
    counter = [word for half in halves for word in (_get_low_word(half), _get_high_word(half))]
    scrambled = _encrypt_counter(counter, [tf.constant(word, tf.uint64) for word in SEED_KEY])

    block_index = tf.cast(tf.range(-(-count // WORDS_PER_BLOCK)), tf.uint64)
    counter = [block_index, tf.zeros_like(block_index), *scrambled[2:]]
    words = tf.stack(_encrypt_counter(counter, scrambled[:2]), axis=-1)
    words = tf.reshape(words, [tf.shape(seeds)[0], -1])[:, :count]
    mantissas = tf.cast(bitwise.bitwise_and(words, 2**MANTISSA_BITS - 1), tf.int32)
    return tf.cast(mantissas, tf.float32) * 2.0**-MANTISSA_BITS


def _encrypt_counter(counter: list[tf.Tensor], key: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the four random words for a counter of four words and a key of two."""
    for _ in range(ROUND_COUNT):
        product0, product2 = counter[0] * MULTIPLIERS[0], counter[2] * MULTIPLIERS[1]
        counter = [
            _xor_words(_get_high_word(product2), counter[1], key[0]),
            _get_low_word(product2),
            _xor_words(_get_high_word(product0), counter[3], key[1]),
            _get_low_word(product0),
        ]
        key = [word + increment for word, increment in zip(key, KEY_INCREMENTS, strict=True)]
    return counter


def _xor_words(word1: tf.Tensor, word2: tf.Tensor, word3: tf.Tensor) -> tf.Tensor:
    return _get_low_word(bitwise.bitwise_xor(bitwise.bitwise_xor(word1, word2), word3))


def _get_low_word(values: tf.Tensor) -> tf.Tensor:
    return bitwise.bitwise_and(values, 2**32 - 1)


def _get_high_word(values: tf.Tensor) -> tf.Tensor:
    return bitwise.right_shift(values, 32)
