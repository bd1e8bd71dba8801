use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use File::Temp qw(tempdir);
use MasterHA::Process::Parallel;
use Test::More;

# The jobs' results need no disk: the directory is gone before they end.

my $directory = tempdir( CLEANUP => 1 );
my $jobs      = MasterHA::Process::Parallel->new( directory => $directory );
my $large     = { text => "\x{20ac}" x 200_000 };
$jobs->are_running;
rmdir $directory or die "Cannot remove $directory: $!";

$jobs->start( small  => sub () { +{ list => [ 1, undef ] } } );
$jobs->start( large  => sub () { $large } );
$jobs->start( fails  => sub () { die "no\n" } );
$jobs->start( killed => sub () { kill KILL => $$ } );
is_deeply $jobs->wait,
    {
    small  => { list => [ 1, undef ] },
    large  => $large,
    fails  => { error => 'no' },
    killed => { error => 'its process ended on signal 9' }
    },
    'each has its result, also one that is larger than a pipe';

done_testing;
