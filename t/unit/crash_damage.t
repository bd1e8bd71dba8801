use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::More;

use MasterHA::Decision::CrashDamage qw(crash_damage);

my %DURABLE = ( crashed => 1,     same_boot => 1, record => 'binlog', flush_log => [1], sync_binlog => [1] );
my %UNSEEN  = ( crashed => undef, same_boot => undef );

for (
    [ 'durable, mysqld alone'              => 'none' ],
    [ 'durable, a power cut'               => 'none',     same_boot => 0 ],
    [ 'durable, nothing seen'              => 'none',     %UNSEEN ],
    [ "MariaDB's 3 is durable too"         => 'none',     same_boot   => 0, flush_log => [3] ],
    [ 'no flush, mysqld alone'             => 'known',    flush_log   => [0] ],
    [ 'no flush, set at run time'          => 'known',    flush_log   => [ 0, 1 ] ],
    [ 'no flush, a clean shutdown'         => 'none',     flush_log   => [0],   crashed => 0 ],
    [ 'no flush, nothing seen'             => 'possible', flush_log   => [0],   %UNSEEN ],
    [ 'no flush, the position in InnoDB'   => 'none',     flush_log   => [0],   record      => 'tables' ],
    [ 'no sync, mysqld alone'              => 'none',     flush_log   => [2],   sync_binlog => [0] ],
    [ 'InnoDB not synced, a power cut'     => 'known',    flush_log   => [2],   same_boot   => 0 ],
    [ 'binlog not synced, a power cut'     => 'known',    sync_binlog => [100], same_boot   => 0 ],
    [ 'binlog not synced, nothing seen'    => 'possible', sync_binlog => [0],   %UNSEEN ],
    [ 'a position file, mysqld alone'      => 'none',     record      => 'file' ],
    [ 'a position file, a power cut'       => 'known',    record      => 'file', same_boot => 0 ],
    [ 'a position file, an orderly reboot' => 'none',     record      => 'file', same_boot => 0, crashed => 0 ],
    )
{
    my ( $name, $expected, %facts ) = @$_;
    my $damage = crash_damage( %DURABLE, %facts );
    is !$damage ? 'none' : $damage->{is_known} ? 'known' : 'possible', $expected, $name;
}

done_testing;
