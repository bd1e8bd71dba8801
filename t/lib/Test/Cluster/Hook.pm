package Test::Cluster::Hook;
use v5.26;
use Moo;
use experimental 'signatures';

# A hook script that records its calls and behaves as the test tells it. The script itself is hook.pl.

use Test::Cluster::Util qw(checkout give_up slurp spew wait_for);

has dir => ( is => 'ro', required => 1 );

sub BUILD ( $self, $ ) {
    my $script = checkout() . '/t/lib/Test/Cluster/hook.pl';
    spew( $self->command, sprintf( qq{#!/bin/sh\nexec '%s' '%s' '%s' "\$@"\n}, $^X, $script, $self->dir ), '755' );
    return;
}

sub command ($self) { return $self->dir . '/hook' }

sub fail    ( $self, $command = 'any', $exit_code = 1 ) { return $self->_rule( $command, "exit $exit_code" ) }
sub succeed ( $self, $command = 'any' )                 { return $self->_rule( $command, 'exit 0' ) }
sub block   ( $self, $command = 'any' )                 { return $self->_rule( $command, 'block' ) }
sub hang    ( $self, $command = 'any' )                 { return $self->_rule( $command, 'hang' ) }
sub release ( $self, $command = 'any', $exit_code = 0 ) { return $self->_rule( $command, "exit $exit_code" ) }

sub _rule ( $self, $command, $rule ) {
    my $file = $self->dir . "/rule.$command";
    rename spew( "$file.new", $rule ), $file or give_up("Cannot write $file: $!");
    return $self;
}

sub calls ( $self, $command = undef ) {
    my @calls = map { _call($_) } slurp( $self->dir . '/calls' ) =~ /(.+)\n/g;
    return grep { !defined $command || $_->{command} eq $command } @calls;
}

sub _call ($line) {
    my ( $time, $pid, $count, @words ) = split /\0/, pack( 'H*', $line ), -1;
    my @arguments = splice @words, 0, $count;
    my %options   = map { /\A--([^=]+)(?:=(.*))?\z/s ? ( $1 => $2 // 1 ) : () } @arguments;
    return {
        time    => $time,
        pid     => $pid,
        args    => \@arguments,
        options => \%options,
        env     => {@words},
        command => $options{command} // ''
    };
}

sub commands ($self) {
    return map { $_->{command} } $self->calls;
}

sub wait_for_call ( $self, $command = undef, $number = 1 ) {
    return wait_for "call $number of the hook " . ( $command // '' ), sub { ( $self->calls($command) )[ $number - 1 ] };
}

1;
