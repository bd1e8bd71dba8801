package Test::Faults::Logs;
use v5.26;
use Moo;
use experimental 'signatures';

# A host's binlogs and relay logs as a failover found them. They are kept open, so that the server's own mysqlbinlog can
# still read them once they are deleted.

use Test::Cluster::Process;

has machine => ( is => 'ro', required => 1 );
has _files  => ( is => 'ro', default  => sub { {} } );

sub BUILD ( $self, $ ) {
    for my $kind (qw(bin relay)) {
        for my $path ( $self->machine->logs($kind) ) {
            open my $file, '<', $path or next;
            push $self->_files->{$kind}->@*, $file;
        }
    }
    return;
}

sub ids ($self) {
    my $server = $self->machine->server;
    my @reader = ( $server->build->program('mysqlbinlog'), qw(--no-defaults --verbose --base64-output=decode-rows) );
    my @ids;
    for my $files ( values $self->_files->%* ) {
        my @paths = map { "/proc/$$/fd/" . fileno $_ } @$files;
        my $run   = Test::Cluster::Process->new( dir => $server->host->dir, command => [ @reader, @paths ] );
        $run->finish;    # a torn log counts as far as it can be read
        push @ids, committed_in( $run->stdout );
    }
    return { map { $_ => 1 } @ids };
}

# The clients' transactions that are whole in this output of mysqlbinlog.
sub committed_in ($text) {
    my ( @ids, %open );
    for ( split /\n/, $text ) {
        push @ids, keys %open if /\ACOMMIT\b/;
        push @ids, pack 'H*', $1 if /\AXA COMMIT X'(\w+)'/;
        push @ids, $1 if /\ACREATE TABLE .*\bddl_(\d+)/;
        %open     = () if /\A(?:BEGIN|START TRANSACTION|COMMIT|ROLLBACK|XA)\b/;
        $open{$1} = 1  if /'id:(\d+):/;
    }
    return @ids;
}

1;
