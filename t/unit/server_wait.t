#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Clock  qw(now);
use MasterHA::Server::Wait qw(wait_for_answer while_waiting);
use Test::More;

pipe my $reader, my $writer or die "Cannot make a pipe: $!";
my $wait  = sub () { wait_for_answer( now() + 600, fileno $reader ) };
my $calls = 0;

ok !wait_for_answer( now(), fileno $reader ),         'a wait ends at its deadline';
ok !while_waiting( sub () { ++$calls == 2 }, $wait ), 'or when the job says so';
is $calls, 2, 'which is asked again and again';
ok !while_waiting( sub () { $calls++; !wait_for_answer( now() + 0.15, fileno $reader ) }, $wait ),
    'the job may wait itself';
is $calls, 3, 'without being called from within';
ok while_waiting( sub () { !syswrite $writer, 'x' }, $wait ), 'an answer ends it too';

done_testing;
