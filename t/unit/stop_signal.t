#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";

use MasterHA::Process::StopSignal;
use Test::More;

sub order_of {
    my ( $signal, $ending ) = @_;
    my @order;
    local $SIG{$signal} = sub { push @order, $signal };
    my $work = sub { kill $signal => $$; push @order, 'work'; $ending->() };
    eval { MasterHA::Process::StopSignal->hold_during($work); 1 } or push @order, $@;
    return "@order";
}

is order_of( TERM => sub { } ),                'work TERM',          'TERM waits for the work';
is order_of( TERM => sub { die "broken\n" } ), "work TERM broken\n", 'also if that fails';
is order_of( INT  => sub { } ),                'INT work',           'INT does not';

done_testing;
