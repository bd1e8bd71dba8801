package Test::Faults::Cluster;
use v5.26;
use Moo;
use experimental 'signatures';

# A test cluster whose data directories and work dir are each a tmpfs in the test's own mount namespace, so that they
# can be filled.

use File::Path    qw(make_path);
use Test::Cluster ();
use Test::Cluster::Process;

extends 'Test::Cluster';

use constant DISK_SIZE => '2g';

sub disk_of ( $self, $name ) {
    return $name eq 'manager' ? $self->workdir : $self->dir . "/hosts/$name/var/lib";
}

before set_up => sub ( $self, $plan ) {
    for my $disk ( map { $self->disk_of($_) } 'manager', map { "db$_" } 1 .. $plan->{servers} ) {
        make_path($disk);
        $self->_shell( 'mount --no-mtab -t tmpfs -o mode=755,size="$2" disk "$1"', $disk, DISK_SIZE );
        push $self->{disks}->@*, $disk;
    }
    return;
};

before stop => sub ($self) {
    $self->{failures} = 9**9**9;    # no diagnostics: the run saves its own evidence
    return if ( $self->{owner} // 0 ) != $$ || !$self->{disks};
    return $self->_shell( 'umount --no-mtab --lazy "$@"', ( delete $self->{disks} )->@* );
};

sub fill_disk ( $self, $name ) {
    return $self->_shell( <<~'END', $self->disk_of($name) );
        mount --no-mtab -o remount,size=$(($(df -k --output=used "$1" | tail -1) + 8192))k "$1"
        head -c 64M /dev/zero >>"$1/filler" || :
        END
}

sub free_disk ( $self, $name ) {
    return $self->_shell( 'mount --no-mtab -o remount,size="$2" "$1"; rm -f "$1/filler"',
        $self->disk_of($name), DISK_SIZE );
}

sub _shell ( $self, $script, @arguments ) {
    return Test::Cluster::Process->new( dir => $self->dir, command => [ 'sh', '-ec', $script, 'sh', @arguments ] )
        ->check;
}

1;
