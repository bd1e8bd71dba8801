#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

# hook.pl DIR ARGUMENTS: records the call in DIR, then follows the rule that Test::Cluster::Hook left there.

use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $dir = shift;
my ($command) = map { /\A--command=(\w+)\z/ } @ARGV;

open my $calls, '>>', "$dir/calls" or die "Cannot write $dir/calls: $!\n";
syswrite $calls, unpack( 'H*', join "\0", clock_gettime(CLOCK_MONOTONIC), $$, scalar @ARGV, @ARGV, %ENV ) . "\n";
close $calls or die "Cannot write $dir/calls: $!\n";

for ( 1 .. 30_000 ) {
    my $rule = rule();
    exit $1               if $rule =~ /\Aexit (\d+)/;
    $SIG{TERM} = 'IGNORE' if $rule eq 'hang';           ## no critic (RequireLocalizedPunctuationVars)
    Time::HiRes::sleep(0.01);
}
die "The hook was never released\n";

sub rule () {
    for my $name ( $command // (), 'any' ) {
        open my $file, '<', "$dir/rule.$name" or next;
        return scalar <$file>;
    }
    return 'exit 0';
}
