use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use MasterHA::Fence::Stopped qw(end_old_lease);
use Test::More;

# Which old master may go on after a switchover.

sub Stub::host ( $self, $ ) { return $self }
sub Stub::id ($)            { return 'db1' }

sub Stub::call ( $self, $, $message, @ ) {
    push $self->{told}->@*, $message->{do};
    return $self->{answer};
}

sub told (%answer) {
    my $stub = bless { answer => { clock => 100, boot_id => 'b', %answer } }, 'Stub';
    end_old_lease( $stub, $stub, 20 );
    return "@{ $stub->{told} }";
}

is told( state => 'stopped', renewed_at => 70 ), 'report thaw dismiss', 'one whose lease is from before';
is told( state => 'stopped', renewed_at => 90 ), 'report',              'not one that has been the master since';
is told( state => 'held', renewed_at => 70 ), 'report dismiss', 'a lease from before is ended while it is still held';
is told( state => 'held', renewed_at => 90 ), 'report',         'but not a later one';
is told( state => 'none' ), 'report', 'one that hangs for another reason is left alone';

done_testing;
