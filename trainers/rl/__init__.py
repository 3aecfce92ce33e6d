"""Reinforcement learning: rollouts, rewards, advantages and collapse detection."""
