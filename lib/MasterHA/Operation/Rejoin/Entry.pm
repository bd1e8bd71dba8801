package MasterHA::Operation::Rejoin::Entry;
use MasterHA::Class;

use MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Operation::Rejoin::Prepare;

# What a rejoin, its dry run and a rebuild's use of it begin with.

has cluster => ( is => 'ro',   isa => 'MasterHA::Cluster',                        required => 1, handles => ['log'] );
has config  => ( is => 'ro',   isa => 'MasterHA::Config::Server',                 required => 1 );
has guard   => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::MasterGuard', from     => [] );

sub prepare ( $self, %how ) {
    return MasterHA::Operation::Rejoin::Prepare->new(
        %how,
        caller_cluster => $self->cluster,
        map { $_ => $self->$_ } qw(config guard)
    );
}

1;
